//! Lints and type-checks the sessions' sources.

use std::process::Command;

use anyhow::{Result, ensure};
use sluice_harness::{Scratch, process::output_of};

use super::runtimes::{self, Node, Php, source};

pub fn run() -> Result<()> {
    eprintln!("==> lints of the Java, JavaScript and PHP sources");
    java()?;
    javascript()?;
    php()
}

fn java() -> Result<()> {
    let (programs, classes) = (runtimes::java()?, Scratch::new()?);
    let mut compile = Command::new(programs.join("javac"));
    compile.args(["-Xlint:all", "-Werror", "-d"]);
    compile.arg(classes.path()).arg(source("Session.java"));
    output_of(compile)?;

    let mut checkstyle = Command::new(programs.join("java"));
    checkstyle.arg("-cp").arg(runtimes::checkstyle()?);
    checkstyle.args([
        "com.puppycrawl.tools.checkstyle.Main",
        "-c",
        "/google_checks.xml",
    ]);
    checkstyle.arg(source("Session.java"));
    // These rules only warn, which leaves the exit code at 0.
    let report = output_of(checkstyle)?;
    ensure!(!report.contains("[WARN]"), "{report}");
    Ok(())
}

fn javascript() -> Result<()> {
    let node = Node::fetch()?;
    let project = node.project()?;
    let biome = [
        "check",
        "--error-on-warnings",
        "--indent-style=space",
        "--line-width=100",
        "session.mjs",
    ];
    for (tool, arguments) in [("tsc", &[][..]), ("biome", &biome)] {
        let mut command = node.command(&format!("node_modules/.bin/{tool}"))?;
        command.args(arguments).current_dir(project.path());
        output_of(command)?;
    }
    Ok(())
}

/// Debian and conda-forge have no type checker for PHP; `strict_types` checks as the session runs.
fn php() -> Result<()> {
    let php = Php::fetch()?;
    let mut syntax = php.command(&[])?;
    syntax.arg("-l").arg(source("session.php"));
    output_of(syntax)?;

    let mut sniffer = php.command(&["tokenizer", "ctype", "simplexml", "xmlwriter"])?;
    sniffer.arg(format!("-dinclude_path={}/usr/share/php", php.0.display()));
    sniffer.arg(php.0.join("usr/bin/phpcs"));
    // A script both declares functions and calls them.
    sniffer.args(["--standard=PSR12", "--exclude=PSR1.Files.SideEffects"]);
    sniffer.arg(source("session.php"));
    output_of(sniffer).map(drop)
}
