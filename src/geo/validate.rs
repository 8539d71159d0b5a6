//! Checks WKB without allocating, so that false counts and deep nesting cost nothing. Values pass through it before
//! they are written or given to the `wkb` crate.

/// Collections nest no deeper than this.
const MAX_DEPTH: usize = 32;

const POINT: u32 = 1;
const LINE_STRING: u32 = 2;
const POLYGON: u32 = 3;
const COLLECTION: u32 = 7;

/// Fails with the reason if the bytes are not exactly one ISO WKB geometry.
pub(crate) fn check_wkb(bytes: &[u8]) -> Result<(), &'static str> {
    let mut rest = bytes;
    check_geometry(&mut rest, 0)?;
    if rest.is_empty() { Ok(()) } else { Err("bytes follow the end of the shape") }
}

fn take<'a>(rest: &mut &'a [u8], length: u64) -> Result<&'a [u8], &'static str> {
    usize::try_from(length).ok().and_then(|length| rest.split_off(..length)).ok_or("it ends before the shape does")
}

/// Checks and skips one shape, and returns its type code.
fn check_geometry(rest: &mut &[u8], depth: usize) -> Result<u32, &'static str> {
    let byte_order = take(rest, 1)?;
    let decode = match byte_order {
        [0] => u32::from_be_bytes,
        [1] => u32::from_le_bytes,
        _ => return Err("its first byte is no byte order"),
    };
    let read_u32 = |rest: &mut &[u8]| take(rest, 4).map(|bytes| bytes.first_chunk().map_or(0, |bytes| decode(*bytes)));
    let code = read_u32(rest)?;
    let point_bytes = match code / 1000 {
        0 => 16,
        1 | 2 => 24,
        3 => 32,
        _ => return Err("its type code is not ISO WKB's; extended WKB with an SRID has to be converted first"),
    };
    let skip_points =
        |rest: &mut &[u8]| read_u32(rest).and_then(|count| take(rest, u64::from(count) * point_bytes)).map(drop);
    match code % 1000 {
        POINT => take(rest, point_bytes).map(drop)?,
        LINE_STRING => skip_points(rest)?,
        POLYGON => (0..read_u32(rest)?).try_for_each(|_| skip_points(rest))?,
        4..=COLLECTION if depth == MAX_DEPTH => return Err("its collections nest more than 32 deep"),
        shape @ 4..=COLLECTION => {
            for _ in 0..read_u32(rest)? {
                // The `wkb` crate would read such a part in the order of the whole, and find other coordinates.
                if shape != COLLECTION && rest.first().is_some_and(|order| [*order] != byte_order) {
                    return Err("a part has another byte order than its multi-shape; write the shape in one order");
                }
                let part = check_geometry(rest, depth + 1)?;
                if part / 1000 != code / 1000 || (shape != COLLECTION && part % 1000 != shape - 3) {
                    return Err("a part does not have the type or the dimensions of its collection");
                }
            }
        }
        _ => return Err("its shape is not a point, line string, polygon or a collection of those"),
    }
    Ok(code)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn header(code: u32, count: u32) -> Vec<u8> {
        [&[1][..], &code.to_le_bytes(), &count.to_le_bytes()].concat()
    }

    #[test]
    fn huge_counts_and_deep_nesting_are_rejected() {
        for code in 2..=7 {
            assert_eq!(check_wkb(&header(code, 0)), Ok(()));
            assert_eq!(check_wkb(&header(code, u32::MAX)), Err("it ends before the shape does"));
        }
        let nested = |depth| [header(7, 1).repeat(depth), header(2, 0)].concat();
        assert_eq!(check_wkb(&nested(32)), Ok(()));
        assert_eq!(check_wkb(&nested(1_000_000)), Err("its collections nest more than 32 deep"));
    }

    proptest::proptest! {
        #[test]
        fn what_passes_is_read_by_the_wkb_crate(code in 1_u32..8, body in proptest::collection::vec(0_u8..3, 0..40)) {
            let bytes = [&[1][..], &code.to_le_bytes(), &body].concat();
            proptest::prop_assert!(check_wkb(&bytes).is_err() || wkb::reader::read_wkb(&bytes).is_ok());
        }
    }
}
