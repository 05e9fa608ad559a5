//! Values of a key column, and guesses at what lies halfway between two of them.
//!
//! A guess only steers a search. The bounds of a range are always values that the server read from
//! the table and compared itself, so a bad guess costs time and never a row.

use super::catalog::Column;
use super::link::Link;
use super::{Dialect, Error, Result, quote};

/// Nearly every collation has these in this order, whatever it does with case and punctuation.
const ALPHABET: &[u8] = b"0123456789abcdefghijklmnopqrstuvwxyz";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyValue {
    Integer(i128),
    String(Vec<u8>),
}

pub fn can_split(link: &mut Link, column: &Column) -> Result<bool> {
    if !column.is_short_text() {
        return Ok(column.is_integer() || column.is_short_binary());
    }
    let is_known = is_utf8(column) || ["ascii", "latin1"].contains(&&*column.charset);
    // MariaDB's index pads a CHAR with spaces, even if its comparison does not.
    let is_padded = link.dialect == Dialect::MariaDb && column.data_type == "char";
    Ok(is_known && (!is_padded || ignores_trailing_spaces(link, column)?))
}

/// A collation's name does not tell.
fn ignores_trailing_spaces(link: &mut Link, column: &Column) -> Result<bool> {
    let [bare, padded] = ["a", "a "].map(|it| quote::string(&column.charset, it.as_bytes()));
    let collation = quote::name(&column.collation);
    let verdict = link.value(&format!("SELECT {bare} COLLATE {collation} = {padded}"))?;
    Ok(verdict.as_deref() == Some(b"1"))
}

fn is_utf8(column: &Column) -> bool {
    column.charset.starts_with("utf8")
}

impl KeyValue {
    pub fn parse(column: &Column, bytes: Vec<u8>) -> Result<Self> {
        if !column.is_integer() {
            return Ok(Self::String(bytes));
        }
        let number = String::from_utf8_lossy(&bytes).parse().map(Self::Integer);
        number.map_err(|_| Error::internal("an integer key is not a number"))
    }

    pub fn literal(&self, column: &Column) -> String {
        match self {
            Self::Integer(number) => number.to_string(),
            Self::String(bytes) if column.is_binary() => quote::string("binary", bytes),
            Self::String(bytes) => quote::string(&column.charset, bytes),
        }
    }
}

/// Values that may be above `first` and not above `last`, the most promising first.
pub fn guesses(column: &Column, first: &KeyValue, last: &KeyValue) -> Vec<KeyValue> {
    match (first, last) {
        (KeyValue::Integer(first), KeyValue::Integer(last)) => {
            vec![KeyValue::Integer(first + (last - first + 1) / 2)]
        }
        (KeyValue::String(first), KeyValue::String(last)) => {
            let guesses = string_guesses(column, first, last);
            guesses.into_iter().map(KeyValue::String).collect()
        }
        _ => Vec::new(),
    }
}

/// What the two have in common, and then one character between the first two that differ.
fn string_guesses(column: &Column, first: &[u8], last: &[u8]) -> Vec<Vec<u8>> {
    let characters = |bytes: &[u8]| -> Vec<char> {
        if is_utf8(column) {
            String::from_utf8_lossy(bytes).chars().collect()
        } else {
            bytes.iter().map(|&byte| byte.into()).collect()
        }
    };
    let is_bytewise = column.is_binary() || column.collation.ends_with("_bin");
    let fold = |it: char| {
        if is_bytewise {
            it
        } else {
            it.to_ascii_lowercase()
        }
    };
    let (first, last) = (characters(first), characters(last));
    let pairs = first.iter().zip(&last);
    let common = pairs.take_while(|&(&a, &b)| fold(a) == fold(b)).count();
    let Some(high) = last.get(common).copied().map(fold) else {
        return Vec::new();
    };
    let low = first.get(common).copied().map_or(' ', fold);

    let rank = |it: char| ALPHABET.iter().position(|&letter| char::from(letter) == it);
    let by_alphabet = (!is_bytewise && (rank(low).is_some() || rank(high).is_some())).then(|| {
        let ranks = rank(low).unwrap_or(0) + rank(high).unwrap_or(ALPHABET.len() - 1);
        char::from(ALPHABET[ranks.div_ceil(2)])
    });
    let by_code = char::from_u32((u32::from(low) + u32::from(high)).div_ceil(2));
    let mut middles: Vec<char> = [by_alphabet, by_code, Some(high)]
        .into_iter()
        .flatten()
        .collect();
    middles.dedup();
    let encode = |middle: char| {
        let guess = last[..common].iter().copied().chain([middle]);
        if is_utf8(column) {
            guess.collect::<String>().into_bytes()
        } else {
            guess.map(|it| it as u8).collect()
        }
    };
    middles.into_iter().map(encode).collect()
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn column(data_type: &str, collation: &str) -> Column {
        Column {
            data_type: data_type.into(),
            charset: collation.split('_').next().unwrap().into(),
            collation: collation.into(),
            ..Column::default()
        }
    }

    #[test]
    fn an_integer_guess_leaves_something_on_each_side() {
        let (least, most) = (i128::from(i64::MIN), i128::from(u64::MAX));
        for (first, last) in [(0, 1), (-2, -1), (least, most), (most - 1, most)] {
            let [low, high] = [first, last].map(KeyValue::Integer);
            let [KeyValue::Integer(guess)] = guesses(&column("bigint", ""), &low, &high)[..] else {
                panic!("no guess");
            };
            assert!(first < guess && guess <= last);
        }
    }

    #[test]
    fn a_text_guess_follows_the_collation() {
        let best = |collation, first: &str, last: &str| {
            let all = string_guesses(
                &column("varchar", collation),
                first.as_bytes(),
                last.as_bytes(),
            );
            String::from_utf8(all[0].clone()).unwrap()
        };
        assert_eq!(best("utf8mb4_general_ci", "user-0a", "USER-f3"), "USER-8");
        assert_eq!(best("utf8mb4_general_ci", "apple", "Zoo"), "n");
        assert_eq!(best("utf8mb4_bin", "é1", "é2"), "é2");
        assert_eq!(best("utf8mb4_bin", "α", "ω"), "ν");
    }

    #[test]
    fn some_binary_guess_always_separates() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut ends = [(); 2].map(|()| {
                let length = random.usize(..4);
                Vec::from_iter((0..length).map(|_| [0, 1, 32, 254, 255][random.usize(..5)]))
            });
            ends.sort();
            let [first, last] = &ends;
            let all = string_guesses(&column("varbinary", ""), first, last);
            assert!(first == last || all.iter().any(|guess| first < guess && guess <= last));
        }
    }
}
