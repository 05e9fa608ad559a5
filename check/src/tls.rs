//! Cryptography for our clients, and a certificate for the scratch server.

use std::{fs, path::Path};

use anyhow::{Result, anyhow};
use graviola::{
    hashing::Sha256,
    signing::ecdsa::{P256, SigningKey},
};
use rcgen::{CertificateParams, PKCS_ECDSA_P256_SHA256, SerialNumber, SignatureAlgorithm};

/// Ample for any encoding of a P-256 key or signature.
const BUFFER: usize = 256;
/// An uncompressed point, with which a SubjectPublicKeyInfo ends.
const PUBLIC_KEY: usize = 65;

/// False on a processor without AES instructions, or on x86-64 without AVX2 and ADX.
pub fn is_available() -> bool {
    graviola::util::is_cpu_supported()
}

/// Writes `cert.pem` and `key.pem` into `dir`, and readies our clients.
pub fn set_up(dir: &Path) -> Result<()> {
    (rustls_graviola::default_provider().install_default())
        .map_err(|_| anyhow!("TLS was set up twice"))?;
    let private = SigningKey::<P256>::generate()?;
    let mut buffer = [0; BUFFER];
    let encoded = pem::Pem::new("PRIVATE KEY", private.to_pkcs8_der(&mut buffer)?);
    fs::write(dir.join("key.pem"), encoded.to_string())?;

    let info = private.to_spki_der(&mut buffer)?;
    let public = info[info.len() - PUBLIC_KEY..].to_vec();
    let mut request = CertificateParams::new(["localhost".into()])?;
    request.serial_number = Some(SerialNumber::from(1));
    let certificate = request.self_signed(&Key { private, public })?;
    Ok(fs::write(dir.join("cert.pem"), certificate.pem())?)
}

struct Key {
    private: SigningKey<P256>,
    public: Vec<u8>,
}

impl rcgen::PublicKeyData for Key {
    fn der_bytes(&self) -> &[u8] {
        &self.public
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ECDSA_P256_SHA256
    }
}

impl rcgen::SigningKey for Key {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let mut buffer = [0; BUFFER];
        let signature = self.private.sign_asn1::<Sha256>(&[message], &mut buffer);
        signature
            .map(<[u8]>::to_vec)
            .map_err(|_| rcgen::Error::RemoteKeyError)
    }
}
