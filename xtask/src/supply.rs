//! The crates that we take from others: where they come from, and under which licences.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
    fs,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use sluice_harness::{fetch::packaging, process::output_of, workspace_root};

use crate::cargo::{cargo, cargo_command, execute};

/// The packages whose programs people install, and their manifests.
const SHIPPED: [(&str, &str); 2] = [
    ("sluice", "Cargo.toml"),
    ("sluice-check", "check/Cargo.toml"),
];

/// Leaves out cargo-deny's check of advisories, which needs the internet.
pub fn check() -> Result<()> {
    cargo("fetch --locked --quiet")?;
    let deny = |arguments: &[&str]| {
        let mut deny = packaging::cargo_deny()?;
        deny.args(["--locked", "--offline"]).args(arguments);
        execute(deny)
    };
    deny(&["--workspace", "check", "licenses", "sources"])?;
    for (_, manifest) in SHIPPED {
        let scope = ["--manifest-path", manifest, "--exclude-dev"];
        let check = ["check", "--config", "packaging/deny.toml", "licenses"];
        deny(&[&scope[..], &check].concat())?;
    }
    Ok(())
}

#[derive(Deserialize)]
struct Metadata {
    packages: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    license: Option<String>,
    /// `None` for our own.
    source: Option<String>,
    manifest_path: PathBuf,
}

/// The licence texts of the crates in the shipped programs, which must go with every copy.
pub fn notices() -> Result<String> {
    let ask = |arguments: &str| {
        let mut command = cargo_command(arguments);
        command.current_dir(workspace_root());
        output_of(command)
    };
    let mut linked = BTreeSet::new();
    for (name, _) in SHIPPED {
        let tree = ask(&format!(
            "tree --locked -p {name} --edges normal,no-proc-macro --prefix none"
        ))?;
        linked.extend(tree.lines().map(String::from));
    }
    let metadata: Metadata = serde_json::from_str(&ask("metadata --locked --format-version 1")?)?;

    let mut list = String::from("sluice.so and sluice-check hold code from these crates.\n\n");
    let mut texts = BTreeMap::<String, Vec<&str>>::new();
    for package in &metadata.packages {
        let title = format!("{} v{}", package.name, package.version);
        if package.source.is_none() || !linked.contains(&title) {
            continue;
        }
        let licence = package.license.as_deref().unwrap_or("see below");
        writeln!(list, "{title}: {licence}")?;
        for entry in fs::read_dir(package.manifest_path.parent().context("no directory")?)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_uppercase();
            let is_notice = ["LICEN", "COPY", "NOTICE"]
                .iter()
                .any(|it| name.starts_with(it));
            if is_notice && entry.path().is_file() {
                let text = fs::read_to_string(entry.path())?;
                texts.entry(text).or_default().push(&package.name);
            }
        }
    }
    ensure!(!texts.is_empty(), "found no licence of any crate");
    for (text, crates) in texts {
        write!(list, "\n==== {} ====\n\n{text}", crates.join(", "))?;
    }
    Ok(list)
}
