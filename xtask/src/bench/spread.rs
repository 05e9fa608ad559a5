//! A figure that was measured in several rounds.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    /// Panics if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        Self {
            median: values[last / 2].midpoint(values[last.div_ceil(2)]),
            least: values[0],
            most: values[last],
        }
    }
}

/// A median, and the noise: the true one is between the bounds nine times in ten. With fewer than
/// five values they are the least and the most, which is less sure.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

impl Estimate {
    /// Panics if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        // The sign test: the number of values below the true median is binomial.
        let count = values.len();
        let (mut dropped, mut log_chance) = (0, -(count as f64) * 2_f64.ln());
        let mut tail = log_chance.exp();
        loop {
            log_chance += ((count - dropped) as f64 / (dropped + 1) as f64).ln();
            tail += log_chance.exp();
            if tail > 0.05 {
                break;
            }
            dropped += 1;
        }
        Self {
            low: values[dropped],
            high: values[count - 1 - dropped],
            median: Spread::of(values).median,
        }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2} ({:.2}–{:.2})", self.median, self.low, self.high)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = f.precision().unwrap_or(2);
        let Self {
            median,
            least,
            most,
        } = self;
        write!(f, "{median:.digits$} ({least:.digits$}-{most:.digits$})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_are_those_of_the_sign_test() {
        let bounds = |count| {
            let Estimate { low, high, .. } = Estimate::of((1..=count).map(f64::from));
            [low, high].map(|bound| bound as u32)
        };
        let expected = [[1, 1], [1, 7], [2, 7], [6, 15], [42, 59]];
        assert_eq!([1, 7, 8, 20, 100].map(bounds), expected);
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(Spread::of([9.0, 1.0, 2.0]).to_string(), "2.00 (1.00-9.00)");
        assert_eq!(
            format!("{:.0}", Spread::of([9.0, 1.0, 2.0, 4.0])),
            "3 (1-9)"
        );
    }
}
