use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;

use super::*;

/// A certificate and its key.
type Pair = CertifiedIssuer<'static, KeyPair>;

fn params(name: &str, is_ca: bool, expiry_year: i32) -> CertificateParams {
    let mut params = CertificateParams::new([name.to_owned()]).unwrap();
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    params.is_ca = if is_ca { IsCa::Ca(BasicConstraints::Unconstrained) } else { IsCa::NoCa };
    params.not_after = rcgen::date_time_ymd(expiry_year, 1, 1);
    params
}

fn authority(name: &str, expiry_year: i32) -> Pair {
    Pair::self_signed(params(name, true, expiry_year), KeyPair::generate().unwrap()).unwrap()
}

fn issue(authority: &Pair, name: &str, expiry_year: i32) -> Pair {
    Pair::signed_by(params(name, false, expiry_year), KeyPair::generate().unwrap(), authority).unwrap()
}

fn file(dir: &TempDir, name: &str, content: &str) -> Option<std::path::PathBuf> {
    std::fs::write(dir.path().join(name), content).unwrap();
    Some(dir.path().join(name))
}

fn client(tls: config::Tls) -> Result<Tls> {
    Tls::new(&config::Upstream { url: "rediss://redis.test".parse().unwrap(), tls, ..Default::default() })
}

/// Whether a client of `rediss://redis.test` that trusts `root` accepts a node at 127.0.0.1.
async fn accepts(root: &Pair, server: &Pair, tls: config::Tls) -> bool {
    let dir = TempDir::new().unwrap();
    let client = client(config::Tls { ca_file: file(&dir, "ca", &root.pem()), ..tls }).unwrap();
    let key = server.key().serialize_der().try_into().unwrap();
    let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().unwrap();
    let server = builder.with_no_client_auth().with_single_cert(vec![server.der().clone()], key);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let socket = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let serve = TlsAcceptor::from(Arc::new(server.unwrap())).accept(listener.accept().await.unwrap().0);
    tokio::join!(client.secure("127.0.0.1", socket), serve).0.is_ok()
}

#[tokio::test]
async fn a_certificate_must_bear_the_dialed_host_or_one_of_the_url_unless_a_name_is_given() {
    let root = authority("root", 3000);
    for (name, by_default, if_named) in
        [("127.0.0.1", true, false), ("redis.test", true, false), ("x.test", false, true)]
    {
        let server = issue(&root, name, 3000);
        let named = config::Tls { server_name: Some("x.test".into()), ..Default::default() };
        assert_eq!(accepts(&root, &server, Default::default()).await, by_default, "{name}");
        assert_eq!(accepts(&root, &server, named).await, if_named, "{name}");
    }
}

#[tokio::test]
async fn an_expired_or_foreign_certificate_passes_only_without_verification() {
    let root = authority("root", 3000);
    let foreign = issue(&authority("root", 3000), "redis.test", 3000);
    for server in [issue(&root, "redis.test", 2000), foreign, authority("redis.test", 3000)] {
        assert!(!accepts(&root, &server, Default::default()).await);
        assert!(accepts(&root, &server, config::Tls { verify: false, ..Default::default() }).await);
    }
}

#[tokio::test]
async fn a_self_signed_certificate_is_its_own_root_while_its_name_and_dates_hold() {
    for (name, expiry_year, expected) in
        [("redis.test", 3000, true), ("x.test", 3000, false), ("redis.test", 2000, false)]
    {
        let server = authority(name, expiry_year);
        assert_eq!(accepts(&server, &server, Default::default()).await, expected, "{name} {expiry_year}");
    }
}

#[test]
fn a_bad_file_is_an_error_that_names_its_key() {
    let (dir, pair) = (TempDir::new().unwrap(), authority("root", 3000));
    let (cert, key) = (file(&dir, "cert", &pair.pem()), file(&dir, "key", &pair.key().serialize_pem()));
    let good =
        config::Tls { ca_file: cert.clone(), cert_file: cert.clone(), key_file: key.clone(), ..Default::default() };
    let other_key = file(&dir, "other", &KeyPair::generate().unwrap().serialize_pem());
    assert!(client(good.clone()).is_ok());
    let cases = [
        (config::Tls { ca_file: Some(dir.path().join("absent")), ..good.clone() }, "ca_file", "cannot be read"),
        (config::Tls { ca_file: key.clone(), ..good.clone() }, "ca_file", "no PEM certificate"),
        (config::Tls { cert_file: key, ..good.clone() }, "cert_file", "no PEM certificate"),
        (config::Tls { key_file: cert, ..good.clone() }, "key_file", "no unencrypted PEM private key"),
        (config::Tls { key_file: other_key, ..good.clone() }, "key_file", "is not the key"),
        (config::Tls { server_name: Some("a b".into()), ..good }, "server_name", "expected a host name"),
    ];
    for (tls, key, cause) in cases {
        let error = format!("{:#}", client(tls).err().unwrap());
        assert!(error.starts_with(&format!("`upstream.tls.{key}`")) && error.contains(cause), "{error}");
    }
}
