//! What each connection of a load sends, over and over.

use std::sync::Arc;

use fastrand::Rng;

/// The statement that a script is asked to write.
pub struct Cue<'a> {
    pub step: usize,
    /// The connection's index within the load.
    pub connection: usize,
    pub random: &'a mut Rng,
}

type Writer = dyn Fn(Cue<'_>, &mut String) -> std::fmt::Result + Send + Sync;

/// A fixed number of statements. A script of several is taken to be one transaction: the load
/// rolls it back after an error and at the end of a turn.
#[derive(Clone)]
pub struct Script {
    steps: usize,
    writer: Arc<Writer>,
}

impl Script {
    pub fn new(
        steps: usize,
        writer: impl Fn(Cue<'_>, &mut String) -> std::fmt::Result + Send + Sync + 'static,
    ) -> Self {
        assert!(steps > 0, "a script needs a statement");
        Self {
            steps,
            writer: Arc::new(writer),
        }
    }

    pub fn fixed(statements: &[&str]) -> Self {
        let statements: Vec<String> = statements.iter().map(|&sql| sql.into()).collect();
        Self::new(statements.len(), move |cue, sql| {
            sql.push_str(&statements[cue.step]);
            Ok(())
        })
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    pub(super) fn write(&self, cue: Cue<'_>, sql: &mut String) -> std::fmt::Result {
        (self.writer)(cue, sql)
    }
}
