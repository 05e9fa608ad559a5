//! Other releases of the plugin, for upgrades: the same code with another label, in another file.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};

use super::Server;
use crate::wait_until;

/// The library has this before its version.
const LABEL: &str = "Sluice release ";
const RELEASE: &str = env!("CARGO_PKG_VERSION");

impl Server {
    pub fn library(&self) -> PathBuf {
        self.dir().join("plugin/sluice.so")
    }

    /// The file of the plugin's present release, or of one that calls itself `release`, which must
    /// be as long. It is made once, and lies beside `sluice.so`.
    pub fn release_file(&self, release: &str) -> Result<PathBuf> {
        let named = |release| self.dir().join(format!("plugin/sluice-{release}.so"));
        if !named(RELEASE).exists() {
            fs::hard_link(self.library(), named(RELEASE))?;
        }
        if !named(release).exists() {
            let [old, new] = [RELEASE, release].map(|it| format!("{LABEL}{it}"));
            let library = patched(fs::read(named(RELEASE))?, &old, &new)?;
            fs::write(named(release), library)?;
        }
        Ok(named(release))
    }

    /// Replaces `sluice.so` as a package manager does: by a rename.
    pub fn put_in_place(&self, file: PathBuf) -> Result<()> {
        let staged = self.dir().join("plugin/staged");
        // A rename between two names of one file leaves both.
        _ = fs::remove_file(&staged);
        fs::hard_link(file, &staged)?;
        Ok(fs::rename(staged, self.library())?)
    }

    /// The manual's three steps.
    pub fn switch_to_release(&self, release: &str) -> Result<()> {
        self.put_in_place(self.release_file(release)?)?;
        self.uninstall_plugin_and_wait()?;
        self.install_plugin()?;
        ensure!(
            self.running_release()? == release,
            "{release} is not running"
        );
        Ok(())
    }

    /// MariaDB unloads a plugin only once no statement refers to it.
    pub fn uninstall_plugin_and_wait(&self) -> Result<()> {
        self.uninstall_plugin()?;
        let listed =
            "SELECT COUNT(*) FROM information_schema.plugins WHERE plugin_name = 'thread_pool'";
        wait_until("the plugin is gone", || Ok(self.value::<u32>(listed)? == 0))
    }

    /// Empty while the plugin is not installed.
    pub fn running_release(&self) -> Result<String> {
        Ok(self.status_text("Threadpool_release")?.unwrap_or_default())
    }
}

/// A library with `new` for each `old`.
pub fn patched(mut library: Vec<u8>, old: &str, new: &str) -> Result<Vec<u8>> {
    ensure!(old.len() == new.len(), "`{new}` does not fit");
    let places: Vec<_> = memchr::memmem::find_iter(&library, old).collect();
    ensure!(!places.is_empty(), "the library has no `{old}`");
    for start in places {
        library[start..][..new.len()].copy_from_slice(new.as_bytes());
    }
    Ok(library)
}
