//! A throwaway certificate authority, whose certificates are files that Redis and the proxy can read.

use std::fs;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use tempfile::TempDir;

use super::{Port, Redis};

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    dir: TempDir,
}

impl Authority {
    pub fn generate() -> Self {
        let (key, mut params) = (KeyPair::generate().unwrap(), CertificateParams::default());
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let root = params.self_signed(&key).unwrap();
        let authority = Self { issuer: Issuer::new(params, key), dir: TempDir::new().unwrap() };
        fs::write(authority.root(), root.pem()).unwrap();
        authority
    }

    /// The path of the root certificate.
    pub fn root(&self) -> String {
        self.path("root.pem")
    }

    /// The paths of a new certificate for `name`, and of its key.
    pub fn issue(&self, name: &str) -> [String; 2] {
        let key = KeyPair::generate().unwrap();
        let certificate = CertificateParams::new([name.to_owned()]).unwrap().signed_by(&key, &self.issuer).unwrap();
        let stem = fastrand::u64(..);
        [("pem", certificate.pem()), ("key", key.serialize_pem())].map(|(extension, text)| {
            let path = self.path(&format!("{stem}.{extension}"));
            fs::write(&path, text).unwrap();
            path
        })
    }

    /// Lines of redis.conf that serve TLS on `port`, under `name`, to clients with or without a certificate.
    pub fn server_config(&self, port: &Port, name: &str) -> String {
        let ([certificate, key], root, port) = (self.issue(name), self.root(), port.number());
        format!(
            "tls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-ca-cert-file {root}\n\
             tls-auth-clients no\n"
        )
    }

    /// A server with a certificate for `name`, and its TLS port. Its usual port stays in the clear.
    pub fn redis(&self, name: &str) -> (Redis, Port) {
        let port = Port::reserve();
        (Redis::start_on(Port::reserve(), &self.server_config(&port, name)), port)
    }

    /// The proxy's settings for trusting this authority. More keys of `[upstream.tls]` may follow.
    pub fn trust(&self) -> String {
        format!("[upstream.tls]\nca_file = '{}'\n", self.root())
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).display().to_string()
    }
}
