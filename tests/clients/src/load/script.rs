//! What each connection of a load sends, over and over.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

/// The statement that a script is asked to write.
pub struct Cue<'a> {
    pub step: usize,
    /// The connection's index within the load.
    pub connection: usize,
    pub random: &'a mut Rng,
}

/// What a script writes for one step.
#[derive(Default)]
pub struct Statement {
    pub sql: String,
    /// One for each `?` in the text. They are bound to it if the load has prepared that text, and
    /// written into it otherwise.
    pub values: Vec<u32>,
    /// A long statement, and the script that it is in, are left out of the report's latencies.
    pub is_long: bool,
    /// How long the client thinks between the reply and its next statement, in a closed loop.
    pub think: Duration,
}

type Writer = dyn Fn(Cue<'_>, &mut Statement) -> std::fmt::Result + Send + Sync;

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
        Self::of_statements(steps, move |cue, statement| writer(cue, &mut statement.sql))
    }

    /// For a script that has more to say than the text.
    pub fn of_statements(
        steps: usize,
        writer: impl Fn(Cue<'_>, &mut Statement) -> std::fmt::Result + Send + Sync + 'static,
    ) -> Self {
        assert!(steps > 0, "a script needs a statement");
        Self {
            steps,
            writer: Arc::new(writer),
        }
    }

    /// The same, and then one more statement.
    pub fn then(
        self,
        last: impl Fn(Cue<'_>, &mut Statement) -> std::fmt::Result + Send + Sync + 'static,
    ) -> Self {
        Self::of_statements(self.steps + 1, move |cue, statement| {
            match cue.step < self.steps {
                true => (self.writer)(cue, statement),
                false => last(cue, statement),
            }
        })
    }

    pub fn fixed(statements: &[&str]) -> Self {
        let statements: Vec<String> = statements.iter().map(|&sql| sql.into()).collect();
        Self::new(statements.len(), move |cue, sql| {
            sql.push_str(&statements[cue.step]);
            Ok(())
        })
    }

    /// The same, from clients that think for this long after every reply.
    pub fn thinking(self, think: Duration) -> Self {
        Self::of_statements(self.steps, move |cue, statement| {
            statement.think = think;
            (self.writer)(cue, statement)
        })
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    pub(super) fn write(&self, cue: Cue<'_>, statement: &mut Statement) -> std::fmt::Result {
        statement.sql.clear();
        statement.values.clear();
        (statement.is_long, statement.think) = (false, Duration::ZERO);
        (self.writer)(cue, statement)
    }
}
