//! Java, node and PHP with their drivers and linters, fetched under `target/servers`.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use sluice_harness::{
    Scratch,
    fetch::{
        cached, conda,
        debian::{self, Suite},
    },
    process::output_of,
    workspace_root,
};

/// One of our sources, or a file that configures their tools.
pub fn source(name: &str) -> PathBuf {
    workspace_root()
        .join("xtask/src/clients/drivers")
        .join(name)
}

/// The directory of `java` and `javac`.
pub fn java() -> Result<PathBuf> {
    const PACKAGE: &str = "openjdk=17";
    let prefix = cached("java", PACKAGE, |prefix| conda::create(prefix, PACKAGE))?;
    Ok(prefix.join("bin"))
}

/// Debian 12 has only the driver's previous generation.
pub fn jdbc_driver() -> Result<PathBuf> {
    let root = debian::files("jdbc", Suite::Sid, &["libmariadb-java"], |_| false)?;
    Ok(root.join("usr/share/java/mariadb-java-client.jar"))
}

/// A class path.
pub fn checkstyle() -> Result<PathBuf> {
    let is_library = |package: &str| package.ends_with("-java");
    let root = debian::files("checkstyle", Suite::Bookworm, &["checkstyle"], is_library)?;
    Ok(root.join("usr/share/java/*"))
}

/// A conda environment, with the packages of our `package.json` in `node_modules`.
pub struct Node(PathBuf);

impl Node {
    pub fn fetch() -> Result<Self> {
        const PACKAGE: &str = "nodejs=22";
        let recipe = PACKAGE.to_owned() + &fs::read_to_string(source("package-lock.json"))?;
        let install = |prefix: &Path| {
            conda::create(prefix, PACKAGE)?;
            for file in ["package.json", "package-lock.json"] {
                fs::copy(source(file), prefix.join(file))?;
            }
            let cache = Scratch::new()?;
            let mut npm = Self(prefix.into()).command("bin/npm")?;
            npm.args([
                "ci",
                "--ignore-scripts",
                "--no-audit",
                "--no-fund",
                "--cache",
            ]);
            npm.arg(cache.path()).current_dir(prefix);
            output_of(npm).map(drop)
        };
        cached("node", &recipe, install).map(Self)
    }

    /// `program` is a path in the environment.
    pub fn command(&self, program: &str) -> Result<Command> {
        let path = env::var_os("PATH").unwrap_or_default();
        let path = [self.0.join("bin")]
            .into_iter()
            .chain(env::split_paths(&path));
        let mut command = Command::new(self.0.join(program));
        command.env("PATH", env::join_paths(path)?);
        Ok(command)
    }

    /// Copies of our JavaScript files, beside the modules that they import.
    pub fn project(&self) -> Result<Scratch> {
        let project = Scratch::new()?;
        for file in ["session.mjs", "tsconfig.json"] {
            fs::copy(source(file), project.path().join(file))?;
        }
        let modules = "node_modules";
        std::os::unix::fs::symlink(self.0.join(modules), project.path().join(modules))?;
        Ok(project)
    }
}

/// A root directory with PHP, mysqli and PHP_CodeSniffer.
pub struct Php(pub PathBuf);

impl Php {
    pub fn fetch() -> Result<Self> {
        let packages = ["php-cli", "php-mysql", "php-xml", "php-codesniffer"];
        debian::root("php", Suite::Bookworm, &packages).map(Self)
    }

    /// Reads none of the host's settings.
    pub fn command(&self, extensions: &[&str]) -> Result<Command> {
        let dirs = fs::read_dir(self.0.join("usr/lib/php"))?.flatten();
        let dir = (dirs.map(|dir| dir.path()))
            .find(|dir| dir.join("mysqli.so").exists())
            .context("the packages hold no mysqli")?;
        let mut command = Command::new(self.0.join("usr/bin/php8.2"));
        command.args(["-n", "-d", "display_errors=stderr"]);
        for extension in extensions {
            command.arg(format!("-dextension={}/{extension}.so", dir.display()));
        }
        Ok(command)
    }
}
