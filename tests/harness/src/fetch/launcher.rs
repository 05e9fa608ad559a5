//! Lets the programs of an unpacked root run without chroot, on that root's loader and libraries.

use std::{
    env::consts::ARCH,
    fs::{self, File},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// Where packages put the programs that we, or mysql-test-run, start.
const PROGRAM_DIRS: &[&str] = &[
    "usr/bin",
    "usr/sbin",
    "usr/share/mysql/mysql-test/lib/My/SafeProcess",
    "usr/share/mariadb/mariadb-test/lib/My/SafeProcess",
    "usr/lib/mysql-test/bin",
];

pub(super) fn library_dirs(root: &Path) -> [PathBuf; 2] {
    ["usr/lib", "lib"].map(|dir| root.join(dir).join(format!("{ARCH}-linux-gnu")))
}

/// Moves each program to `real/` and leaves a script in its place that starts it.
pub(super) fn wrap_programs(root: &Path) -> Result<()> {
    let library_dirs = library_dirs(root);
    let loader = quoted(&find_loader(&library_dirs)?);
    let library_path = library_dirs.each_ref().map(|dir| quoted(dir)).join(":");
    for dir in PROGRAM_DIRS {
        let real_dir = root.join("real").join(dir);
        for program in entries(&root.join(dir)) {
            if !is_executable_elf(&program) {
                continue;
            }
            let real = real_dir.join(program.file_name().context("a program has a name")?);
            fs::create_dir_all(&real_dir)?;
            fs::rename(&program, &real)?;
            let real = quoted(&real);
            let script = format!(
                "#!/bin/sh\nexec {loader} --library-path {library_path} --argv0 \"$0\" {real} \"$@\"\n"
            );
            fs::write(&program, script)?;
            fs::set_permissions(&program, fs::Permissions::from_mode(0o755))?;
        }
    }
    Ok(())
}

fn find_loader(library_dirs: &[PathBuf]) -> Result<PathBuf> {
    let is_loader = |file: &PathBuf| {
        file.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(b"ld-linux"))
    };
    let mut libraries = library_dirs.iter().flat_map(|dir| entries(dir));
    libraries
        .find(is_loader)
        .context("the packages hold no dynamic loader")
}

/// Empty if the root has no such directory.
fn entries(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}

fn is_executable_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    fs::symlink_metadata(path)
        .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o100 != 0)
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == *b"\x7fELF"
}

pub(super) fn quoted(path: &Path) -> String {
    format!("'{}'", path.to_string_lossy().replace('\'', r"'\''"))
}
