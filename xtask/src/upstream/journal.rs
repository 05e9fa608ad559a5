//! The records of one server's tests, kept in a file so that a run can resume.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{
    outcome::Outcome,
    record::{Record, Stage, Verdict},
};

pub struct Journal {
    file: PathBuf,
    records: BTreeMap<String, Record>,
    _lock: File,
}

impl Journal {
    /// Also keeps other runs out of `dir`.
    pub fn open(dir: &Path) -> Result<Self> {
        fs::create_dir_all(dir)?;
        let lock = File::create(dir.join("lock"))?;
        lock.try_lock()
            .with_context(|| format!("another run is using {}", dir.display()))?;
        let file = dir.join("results.json");
        let records = match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => BTreeMap::new(),
            text => serde_json::from_slice(&text?)
                .with_context(|| format!("{} is damaged; delete it", file.display()))?,
        };
        Ok(Self {
            file,
            records,
            _lock: lock,
        })
    }

    pub fn verdict(&self, test: &str) -> Verdict {
        let record = self.records.get(test);
        record.map_or(Verdict::Needs(Stage::Sluice), Record::verdict)
    }

    pub fn crashed_with_plugin(&self, test: &str) -> bool {
        let record = self.records.get(test);
        record.is_some_and(Record::crashed_with_plugin)
    }

    pub fn add(&mut self, test: &str, outcome: Outcome) {
        self.records.entry(test.into()).or_default().0.push(outcome);
    }

    pub fn forget(&mut self, test: &str) {
        self.records.remove(test);
    }

    pub fn save(&self) -> Result<()> {
        let draft = self.file.with_extension("new");
        fs::write(&draft, serde_json::to_vec(&self.records)?)?;
        Ok(fs::rename(draft, &self.file)?)
    }
}
