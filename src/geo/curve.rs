//! Space-filling curves, along which near points mostly stay near.

use geo_types::Coord;

use super::Extent;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Curve {
    Hilbert,
    ZOrder,
}

impl Curve {
    /// How far along the curve that fills `extent` a point lies.
    pub(crate) fn position(self, point: Coord, extent: &Extent) -> u64 {
        let cell = |value: f64, low: f64, high: f64| ((value - low) / (high - low) * f64::from(u32::MAX)) as u32;
        self.of_cell(cell(point.x, extent.min.x, extent.max.x), cell(point.y, extent.min.y, extent.max.y))
    }

    fn of_cell(self, mut x: u32, mut y: u32) -> u64 {
        (0..32).rev().fold(0, |position, bit| {
            let (right, up) = (x >> bit & 1, y >> bit & 1);
            let quadrant = match self {
                Self::ZOrder => up << 1 | right,
                Self::Hilbert => {
                    // The two lower quadrants hold the curve mirrored along a diagonal.
                    if up == 0 {
                        (x, y) = if right == 1 { (!y, !x) } else { (y, x) };
                    }
                    (3 * right) ^ up
                }
            };
            position << 2 | u64::from(quadrant)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_of_the_hilbert_curve_goes_to_a_neighbour() {
        let mut cells: Vec<_> = (0..256_u32).map(|cell| (cell / 16, cell % 16)).collect();
        cells.sort_by_key(|(x, y)| Curve::Hilbert.of_cell(x << 28, y << 28));
        assert!(cells.windows(2).all(|step| step[0].0.abs_diff(step[1].0) + step[0].1.abs_diff(step[1].1) == 1));
    }
}
