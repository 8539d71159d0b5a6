//! Computes positions on space-filling curves, along which near points mostly stay near. Compaction sorts shapes by
//! them.

use geo_types::Coord;

use super::Extent;

#[derive(Debug, Clone, Copy)]
pub(crate) enum Curve {
    Hilbert,
    ZOrder,
}

impl Curve {
    /// Returns how far along the curve that fills `extent` a point lies.
    pub(crate) fn position(self, point: Coord, extent: &Extent) -> u64 {
        let cell = |value: f64, low: f64, high: f64| ((value - low) / (high - low) * f64::from(u32::MAX)) as u32;
        self.cell_position(cell(point.x, extent.min.x, extent.max.x), cell(point.y, extent.min.y, extent.max.y))
    }

    fn cell_position(self, mut x: u32, mut y: u32) -> u64 {
        let mut position = 0_u64;
        for bit in (0..32).rev() {
            let right = x >> bit & 1;
            let up = y >> bit & 1;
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
            position = position << 2 | u64::from(quadrant);
        }
        position
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_of_the_hilbert_curve_goes_to_a_neighbour() {
        let mut cells: Vec<_> = (0..256_u32).map(|cell| (cell / 16, cell % 16)).collect();
        cells.sort_by_key(|(x, y)| Curve::Hilbert.cell_position(x << 28, y << 28));
        assert!(cells.windows(2).all(|step| step[0].0.abs_diff(step[1].0) + step[0].1.abs_diff(step[1].1) == 1));
    }
}
