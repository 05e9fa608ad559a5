//! Just enough of the client protocol to tell that nothing will follow a write.

const HEADER: usize = 4;
const COM_QUERY: u8 = 0x03;
const COM_STMT_EXECUTE: u8 = 0x17;
const OK: u8 = 0x00;
const END: u8 = 0xfe;
const IN_TRANSACTION: u8 = 0x01;
const MORE_RESULTS: u8 = 0x08;

/// Other commands may stream packets that look like the end of a reply.
pub fn is_statement(request: &[u8]) -> bool {
    matches!(request, [_, _, _, 0, COM_QUERY | COM_STMT_EXECUTE, ..])
}

/// How a statement has succeeded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ending {
    pub has_rows: bool,
    pub is_in_transaction: bool,
}

/// `None` unless a statement's first write is all of its reply, and no error. Compressed packets
/// never are.
pub fn ending_of(mut bytes: &[u8]) -> Option<Ending> {
    let mut is_first = true;
    while let [low, middle, high, _, ..] = *bytes {
        let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
        let (payload, rest) = bytes[HEADER..].split_at_checked(length)?;
        if rest.is_empty() {
            return ending_in(payload, is_first);
        }
        (bytes, is_first) = (rest, false);
    }
    None
}

fn ending_in(payload: &[u8], is_first: bool) -> Option<Ending> {
    let status = match payload {
        [END, _, _, status, _] => *status,
        // A row can start with a zero too.
        [OK, rest @ ..] if is_first => status_of_ok(rest)?,
        [END, rest @ ..] => status_of_ok(rest)?,
        _ => return None,
    };
    (status & MORE_RESULTS == 0).then_some(Ending {
        has_rows: !is_first,
        is_in_transaction: status & IN_TRANSACTION != 0,
    })
}

/// The status follows the affected rows and the last insert id.
fn status_of_ok(fields: &[u8]) -> Option<u8> {
    after_number(after_number(fields)?)?.first().copied()
}

fn after_number(bytes: &[u8]) -> Option<&[u8]> {
    let length = match bytes.first()? {
        0xfc => 3,
        0xfd => 4,
        0xfe => 9,
        _ => 1,
    };
    bytes.get(length..)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    fn packets(payloads: &[&[u8]]) -> Vec<u8> {
        let framed = payloads.iter().zip(1..).map(|(payload, sequence)| {
            let [low, middle, high, _] = (payload.len() as u32).to_le_bytes();
            [&[low, middle, high, sequence], *payload].concat()
        });
        framed.flatten().collect()
    }

    fn result_set(last: &[u8]) -> Vec<u8> {
        packets(&[b"\x01", b"\x03def", &[0; 300], last])
    }

    #[test]
    fn a_reply_ends_with_a_status_that_promises_no_more() {
        for (bytes, is_whole) in [
            (packets(&[b"\0\0\0\x02\0\0\0"]), true),
            (packets(&[b"\0\0\0\x0a\0\0\0"]), false),
            (
                packets(&[b"\0\xfc\x08\x08\xfd\x08\x08\x08\x02\0\0\0"]),
                true,
            ),
            (packets(&[b"\0\xfc\0\0\xfe\0\0\0\0\0\0\0\0\x0a\0"]), false),
            (packets(&[b"\xff\x28\x04#42000"]), false),
            (packets(&[b"\xff\xff\xff\x01\x01\x02"]), false),
            (packets(&[b"\xfb/a/local/file"]), false),
            (result_set(b"\xfe\x08\x08\x02\0"), true),
            (result_set(b"\xfe\0\0\x0a\0"), false),
            (result_set(b"\xfe\0\0\x02\0\0\0"), true),
            (result_set(b"\xfe\0\0\x0a\0\0\0"), false),
            (result_set(b"\0\0\0\x02\0\0\0"), false),
        ] {
            assert_eq!(ending_of(&bytes).is_some(), is_whole, "{bytes:x?}");
        }
    }

    #[test]
    fn an_ending_tells_rows_and_an_open_transaction() {
        let facts =
            |bytes: Vec<u8>| ending_of(&bytes).map(|it| (it.has_rows, it.is_in_transaction));
        assert_eq!(
            facts(packets(&[b"\0\x01\x01\x02\0\0\0"])),
            Some((false, false))
        );
        assert_eq!(facts(packets(&[b"\0\0\0\x03\0\0\0"])), Some((false, true)));
        assert_eq!(
            facts(result_set(b"\xfe\x01\x01\x02\0")),
            Some((true, false))
        );
        assert_eq!(facts(result_set(b"\xfe\0\0\x01\0\0\0")), Some((true, true)));
    }

    #[test]
    fn no_part_of_a_reply_and_no_compressed_one_is_whole() {
        let whole = result_set(b"\xfe\0\0\x02\0");
        for length in 0..whole.len() {
            assert_eq!(ending_of(&whole[..length]), None, "{length}");
        }
        let ok = packets(&[b"\0\0\0\x02\0\0\0"]);
        let compressed = [&[ok.len() as u8, 0, 0, 1, 0, 0, 0], &ok[..]].concat();
        assert_eq!(ending_of(&compressed), None);
    }

    #[test]
    fn only_queries_and_executions_are_statements() {
        let commands = [0x03, 0x17, 0x12, 0x16, 0x01];
        let found = commands.map(|command| is_statement(&[1, 0, 0, 0, command]));
        assert_eq!(found, [true, true, false, false, false]);
        assert!(!is_statement(&[1, 0, 0, 0]));
    }
}
