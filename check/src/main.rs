//! `sluice-check`: tries the plugin in a scratch server that runs the user's own server program.

mod checks;
mod datadir;
mod program;
mod report;
mod server;
mod tls;

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{Parser, value_parser};

use program::Program;
use report::say;
use server::Server;

const CANNOT_TRY: u8 = 2;

/// Tries Sluice in a scratch server that runs your own mysqld or mariadbd.
///
/// The scratch server lives in a private directory under TMPDIR, reads no option file and opens no
/// TCP port. A running server is never touched.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 if Sluice works, even if degraded; 1 if it does not; 2 if it could not be tried."
)]
struct Options {
    /// The server program, such as /usr/sbin/mysqld
    server: PathBuf,

    /// The library to try [default: the sluice.so that came with this program]
    #[arg(long, value_name = "FILE")]
    plugin: Option<PathBuf>,

    /// Where the server's share/ is [default: above the server program's directory]
    #[arg(long, value_name = "DIR")]
    basedir: Option<PathBuf>,

    /// Set thread_handling or a thread_pool_ variable in the scratch server; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = setting)]
    set: Vec<(String, String)>,

    /// How long each of the two loads runs
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u64).range(1..=3600))]
    seconds: u64,

    /// How long any one step may take before it counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 60, value_parser = value_parser!(u64).range(1..=3600))]
    patience: u64,
}

/// Other variables could point the scratch server at the files or ports of a running one.
fn setting(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("write it as NAME=VALUE")?;
    let name = name.trim().to_ascii_lowercase().replace('-', "_");
    let name = name.trim_start_matches('_').trim_start_matches("loose_");
    let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    ensure!(
        is_word && (name == "thread_handling" || name.starts_with("thread_pool_")),
        "only thread_handling and the thread_pool_ variables can be set"
    );
    Ok((name.into(), value.trim().into()))
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("sluice-check: Sluice was not tried: {error:#}");
            ExitCode::from(CANNOT_TRY)
        }
    }
}

/// Whether Sluice works.
fn run(options: &Options) -> Result<bool> {
    let patience = Duration::from_secs(options.patience);
    let program = Program::identify(&options.server, options.basedir.as_deref(), patience)?;
    let library = match &options.plugin {
        Some(file) => file.clone(),
        None => find_library(&program.basedir)?,
    };
    let library =
        (library.canonicalize()).with_context(|| format!("cannot read {}", library.display()))?;
    ensure!(library.is_file(), "{} is not a file", library.display());
    say(format_args!("Server  {program}"));
    say(format_args!("Plugin  {}\n", library.display()));

    let server = Server::start(&program, &library, &options.set, patience)
        .context("the scratch server does not start, even without the plugin")?;
    checks::run(server, Duration::from_secs(options.seconds))
}

/// Looks where the archive, the .deb and the .rpm put it, then in the server's own directories.
fn find_library(basedir: &Path) -> Result<PathBuf> {
    const PLUGIN_DIRS: [&str; 4] = [
        "lib/mysql/plugin",
        "lib64/mysql/plugin",
        "lib64/mariadb/plugin",
        "lib/plugin",
    ];
    let this_program = env::current_exe()?;
    let prefix = this_program.ancestors().nth(2).unwrap_or(basedir);
    let installed = [prefix, basedir].map(|base| PLUGIN_DIRS.map(|dir| base.join(dir)));
    [prefix.to_owned()]
        .into_iter()
        .chain(installed.into_iter().flatten())
        .map(|dir| dir.join("sluice.so"))
        .find(|file| file.is_file())
        .context("found no sluice.so; name it with --plugin")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_is_read_as_an_option_file_would_have_it() {
        for text in [
            "thread_pool_size=4",
            "loose-thread-pool-size = 4",
            "--Thread-Pool-Size=4",
        ] {
            let expected = ("thread_pool_size".into(), "4".into());
            assert_eq!(setting(text).unwrap(), expected);
        }
    }

    #[test]
    fn no_setting_reaches_outside_the_scratch_server() {
        for text in [
            "datadir=/x",
            "loose-port=1",
            "thread_pool_size",
            "thread_pool_;=1",
        ] {
            assert!(setting(text).is_err(), "{text}");
        }
    }
}
