//! TLS to the upstream: whom to trust, under which names, and how to prove who we are.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{WebPkiServerVerifier, verify_server_name};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, InconsistentKeys, RootCertStore, SignatureScheme,
};

use super::Stream;
use crate::config;

pub struct Tls {
    connector: TlsConnector,
    server_name: Option<ServerName<'static>>,
}

impl Tls {
    /// Reads the files that the settings name.
    pub fn new(upstream: &config::Upstream) -> Result<Self> {
        let (config, provider) = (&upstream.tls, provider());
        let server_name = config.server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name.context("`upstream.tls.server_name`: expected a host name or an IP address")?;
        let hosts = upstream.url.endpoints.iter().filter(|_| server_name.is_none());
        let given = config.ca_file.as_deref().map(|path| certificates(path, "ca_file")).transpose()?;
        let verifier = Verifier {
            chain: config.verify.then(|| chain_verifier(given.as_deref(), &provider)).transpose()?,
            given: given.unwrap_or_default(),
            aliases: hosts.filter_map(|endpoint| endpoint.host.clone().try_into().ok()).collect(),
            schemes: provider.signature_verification_algorithms.supported_schemes(),
        };
        let builder = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let client = match config.cert_file.as_deref().zip(config.key_file.as_deref()) {
            Some((cert, key)) => builder.with_client_cert_resolver(Arc::new(identity(cert, key, &provider)?)),
            None => builder.with_no_client_auth(),
        };
        Ok(Self { connector: Arc::new(client).into(), server_name })
    }

    pub async fn secure(&self, host: &str, socket: TcpStream) -> io::Result<Stream> {
        let failed = |cause: &dyn std::fmt::Display| io::Error::other(format!("the TLS handshake failed: {cause}"));
        let name = self.server_name.clone().map_or_else(|| host.to_owned().try_into(), Ok).map_err(|e| failed(&e))?;
        Ok(Box::new(self.connector.connect(name, socket).await.map_err(|e| failed(&e))?))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is small and quick to build")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

fn setting(key: &str, path: &Path) -> String {
    format!("`upstream.tls.{key}`: {}", path.display())
}

/// A PEM error can quote a line of the file, which may be part of a private key, so none is passed on.
fn read(path: &Path, key: &str) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("{} cannot be read", setting(key, path)))
}

fn certificates(path: &Path, key: &str) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_slice_iter(&read(path, key)?).collect::<Result<Vec<_>, _>>().unwrap_or_default();
    ensure!(!found.is_empty(), "{} holds no PEM certificate", setting(key, path));
    Ok(found)
}

fn chain_verifier(
    given: Option<&[CertificateDer]>,
    provider: &Arc<CryptoProvider>,
) -> Result<Arc<WebPkiServerVerifier>> {
    let mut roots = RootCertStore::empty();
    match given {
        Some(given) => {
            for root in given {
                roots.add(root.clone()).context("`upstream.tls.ca_file` holds a certificate that cannot be parsed")?;
            }
        }
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    }
    ensure!(!roots.is_empty(), "the system has no root certificates: install them, or set `upstream.tls.ca_file`");
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build()?)
}

fn identity(cert_file: &Path, key_file: &Path, provider: &CryptoProvider) -> Result<SingleCertAndKey> {
    let key = PrivateKeyDer::from_pem_slice(&read(key_file, "key_file")?).ok();
    let key = key.with_context(|| format!("{} holds no unencrypted PEM private key", setting("key_file", key_file)))?;
    let key = provider.key_provider.load_private_key(key).with_context(|| setting("key_file", key_file))?;
    let identity = CertifiedKey::new(certificates(cert_file, "cert_file")?, key);
    // Any other error is left to the server: Redis accepts X.509 version 1, which rustls does not parse.
    if identity.keys_match() == Err(InconsistentKeys::KeyMismatch.into()) {
        bail!("{} is not the key of `upstream.tls.cert_file`", setting("key_file", key_file));
    }
    Ok(identity.into())
}

#[derive(Debug)]
struct Verifier {
    /// `None` accepts any certificate.
    chain: Option<Arc<WebPkiServerVerifier>>,
    /// The content of `ca_file`.
    given: Vec<CertificateDer<'static>>,
    /// The URL's hosts. Nodes announce their addresses, while their certificates often bear only the service's name.
    aliases: Vec<ServerName<'static>>,
    schemes: Vec<SignatureScheme>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        dialed: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(chain) = &self.chain else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        let name = self.aliases.iter().find(|alias| verify_server_name(&parsed, alias).is_ok()).unwrap_or(dialed);
        match chain.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // `openssl req -x509` marks a self-signed certificate as a CA. Its dates are checked before this mark.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity) =>
            {
                if !self.given.contains(certificate) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
                verify_server_name(&parsed, name).map(|()| ServerCertVerified::assertion())
            }
            outcome => outcome,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(chain) = &self.chain else { return Ok(HandshakeSignatureValid::assertion()) };
        chain.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let Some(chain) = &self.chain else { return Ok(HandshakeSignatureValid::assertion()) };
        chain.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.schemes.clone()
    }
}

#[cfg(test)]
mod tests;
