//! With `SLUICE_VALGRIND` set, every server runs under the machine's `valgrind`, and an error that
//! involves the plugin fails its shutdown.

use std::{env, fs, path::Path, process::Command};

use anyhow::{Result, ensure};

const REPORT: &str = "valgrind.log";

/// `docs/promises.md` says why each is harmless.
const SUPPRESSIONS: &str = "\
{\n thd\n Memcheck:Cond\n ...\n fun:*sluice*mysql*layout*\n}
{\n manager\n Memcheck:Cond\n ...\n fun:*wrap_service*\n}
{\n socket\n Memcheck:Cond\n ...\n fun:*socket_of*\n}
{\n signal\n Memcheck:Cond\n ...\n fun:*redirect_signal*\n}
{\n tables\n Memcheck:Leak\n fun:_Znwm\n fun:*pfs_add_tables*\n}
{\n lists\n Memcheck:Leak\n ...\n fun:*sluice*declare*\n}
{\n poll\n Memcheck:Param\n ppoll(sigmask)\n fun:ppoll\n fun:*vio_io_wait*\n}
";

pub fn is_on() -> bool {
    env::var_os("SLUICE_VALGRIND").is_some()
}

pub fn slowdown() -> u32 {
    if is_on() { 10 } else { 1 }
}

pub fn command(server: &Path, dir: &Path) -> Result<Command> {
    if !is_on() {
        return Ok(Command::new(server));
    }
    let suppressions = dir.join("valgrind.supp");
    fs::write(&suppressions, SUPPRESSIONS)?;
    let mut command = Command::new("valgrind");
    command
        // Debian's servers start through a script.
        .args(["--trace-children=yes", "--child-silent-after-fork=yes"])
        .args(["--fair-sched=yes", "--num-callers=100", "--vgdb=no"])
        .args(["--leak-check=full", "--show-leak-kinds=definite"])
        .args(["--keep-debuginfo=yes", "--error-limit=no"])
        .arg(format!("--suppressions={}", suppressions.display()))
        .arg(format!("--log-file={}", dir.join(REPORT).display()))
        .arg(server);
    Ok(command)
}

/// For a server that has exited.
pub fn check_report(dir: &Path) -> Result<()> {
    if !is_on() {
        return Ok(());
    }
    let report = fs::read_to_string(dir.join(REPORT))?;
    let summary = |start| report.lines().find(|line| line.contains(start));
    // With no allocations, valgrind has not replaced malloc and could have found little.
    let heap = summary("total heap usage").filter(|line| !line.contains(": 0 allocs"));
    let (Some(heap), Some(errors)) = (heap, summary("ERROR SUMMARY")) else {
        anyhow::bail!("valgrind did not watch the server to its end:\n{report}");
    };
    let ours: Vec<_> = (report.split("== \n"))
        .filter(|entry| entry.contains("sluice::") || entry.contains("/sluice.so"))
        .collect();
    eprintln!("{heap}\n{errors}; {} involve the plugin", ours.len());
    ensure!(ours.is_empty(), "valgrind reports:\n{}", ours.join("\n"));
    Ok(())
}
