//! A test's runs so far, which run it needs next, and what they mean together.

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;

/// In the order in which a test goes through them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Sluice,
    Bare,
    SluiceAgain,
    VendorPool,
}

impl Stage {
    pub const ALL: [Self; 4] = [
        Self::Sluice,
        Self::Bare,
        Self::SluiceAgain,
        Self::VendorPool,
    ];

    pub fn has_plugin(self) -> bool {
        matches!(self, Self::Sluice | Self::SluiceAgain)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sluice => "sluice",
            Self::Bare => "bare",
            Self::SluiceAgain => "sluice-again",
            Self::VendorPool => "vendor-pool",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Needs(Stage),
    Passed,
    /// It starts a server in a way that leaves the plugin out, or hides the plugin's log line.
    PassedUnconfirmed,
    Skipped,
    FailsBareToo,
    DidNotRepeat,
    Differs {
        vendor_pool_passes: bool,
    },
}

/// One outcome for each stage so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Record(pub Vec<Outcome>);

impl Record {
    pub fn crashed_with_plugin(&self) -> bool {
        let mut runs = Stage::ALL.iter().zip(&self.0);
        runs.any(|(stage, outcome)| stage.has_plugin() && outcome.crashed)
    }

    pub fn verdict(&self) -> Verdict {
        match &self.0[..] {
            [] => Verdict::Needs(Stage::Sluice),
            [first] if first.skipped() => Verdict::Skipped,
            [first] if first.failed() => Verdict::Needs(Stage::Bare),
            [first] if first.had_plugin == Some(true) => Verdict::Passed,
            [_] => Verdict::PassedUnconfirmed,
            [first, bare] if !first.is_worse_than(bare) => Verdict::FailsBareToo,
            [_, _] => Verdict::Needs(Stage::SluiceAgain),
            // One crash is enough.
            [_, bare, again] if !again.is_worse_than(bare) && !self.crashed_with_plugin() => {
                Verdict::DidNotRepeat
            }
            [_, _, _] => Verdict::Needs(Stage::VendorPool),
            [.., vendor] => Verdict::Differs {
                vendor_pool_passes: !vendor.failed() && !vendor.skipped(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One word for each run: `pass`, `skip`, `crash`, or the combination that failed.
    fn verdict(runs: &str) -> Verdict {
        let outcome = |word: &str| Outcome {
            passes: (word == "pass").into(),
            failures: match word {
                "pass" | "skip" | "crash" => [].into(),
                combination => [combination.to_owned()].into(),
            },
            crashed: word == "crash",
            had_plugin: Some(true),
            ..Outcome::default()
        };
        Record(runs.split_whitespace().map(outcome).collect()).verdict()
    }

    #[test]
    fn only_a_crash_or_a_repeated_failure_of_ours_is_a_difference() {
        let differs = |vendor_pool_passes| Verdict::Differs { vendor_pool_passes };
        for (runs, expected) in [
            ("", Verdict::Needs(Stage::Sluice)),
            ("pass", Verdict::Passed),
            ("skip", Verdict::Skipped),
            ("row", Verdict::Needs(Stage::Bare)),
            ("row row", Verdict::FailsBareToo),
            ("row stmt", Verdict::Needs(Stage::SluiceAgain)),
            ("crash row", Verdict::Needs(Stage::SluiceAgain)),
            ("row pass pass", Verdict::DidNotRepeat),
            ("crash pass pass", Verdict::Needs(Stage::VendorPool)),
            ("row pass row row", differs(false)),
            ("row pass row pass", differs(true)),
        ] {
            assert_eq!(verdict(runs), expected, "{runs}");
        }
    }
}
