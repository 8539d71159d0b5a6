//! Bounding boxes skip row groups and files, and never change an answer.

use datafusion::physical_plan::ExecutionPlan;
use datafusion_paimon::geometry::geo_types::{Geometry, MultiPoint, Rect, line_string, point};
use datafusion_paimon::{OpenOptions, PaimonSession, geometry};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::support::{rows, rows_and_scan, session, text};

fn metric(scan: &dyn ExecutionPlan, name: &str) -> usize {
    scan.metrics().unwrap().sum_by_name(name).map_or(0, |sum| sum.as_usize())
}

/// On a coarse grid, so that shapes often only touch. Some lie on both sides of the antimeridian.
fn shape(dice: &mut StdRng, around: (i32, i32)) -> String {
    let (x, y) = (around.0 + dice.random_range(-2..=2), around.1 + dice.random_range(-2..=2));
    let (right, top) = (x + dice.random_range(1..4), y + dice.random_range(1..4));
    match dice.random_range(0..24) {
        0 => "POINT EMPTY".to_owned(),
        1 => "GEOMETRYCOLLECTION EMPTY".to_owned(),
        2 => format!("LINESTRING({x} {y}, {} {y})", if x > 0 { -179 } else { 179 }),
        3 | 4 => format!("GEOMETRYCOLLECTION(POINT EMPTY, POINT({x} {y}), POINT({right} {top}))"),
        5 | 6 => format!("POINT ZM({x} {y} 500 -500)"),
        7..=9 => format!("LINESTRING({x} {y}, {right} {top})"),
        10..=15 => format!("POLYGON(({x} {y}, {right} {y}, {right} {top}, {x} {top}, {x} {y}))"),
        _ => format!("POINT({x} {y})"),
    }
}

const CENTERS: [(i32, i32); 5] = [(0, 0), (5, 3), (175, 80), (-177, 80), (-40, -60)];

fn filter(dice: &mut StdRng) -> String {
    let center = *CENTERS.choose(dice).unwrap();
    let constant = format!("ST_GeomFromText('{}')", shape(dice, center));
    let pair = if dice.random() { format!("g, {constant}") } else { format!("{constant}, g") };
    let relations = ["Intersects", "Contains", "Within", "Covers", "CoveredBy", "Touches", "Disjoint", "Equals"];
    match dice.random_range(0..12) {
        0 => format!("NOT ({})", filter(dice)),
        1 => format!("({}) OR ({})", filter(dice), filter(dice)),
        2 => format!("({}) {} id % 3 = 0", filter(dice), ["AND", "OR"].choose(dice).unwrap()),
        3 => format!("ST_DWithin(globe, {constant}, 900000)"),
        4..=6 => format!("ST_DWithin({pair}, {})", dice.random_range(0..5)),
        _ => format!("ST_{}({pair})", relations.choose(dice).unwrap()),
    }
}

async fn fill(session: &PaimonSession, dice: &mut StdRng, is_keyed: bool) {
    for (batch, center) in CENTERS.iter().chain(&CENTERS[..2]).enumerate() {
        let mut row = |index| {
            // Later batches move keys elsewhere, which must not bring their old places back.
            let id = if is_keyed { dice.random_range(0..60) } else { batch * 20 + index };
            let shape = format!("ST_GeomFromText('{}')", shape(dice, *center));
            let shape = if dice.random_ratio(1, 10) { "NULL" } else { &shape };
            format!("({id}, {shape}, {shape})")
        };
        rows(session, &format!("INSERT INTO t VALUES {}", (0..20).map(&mut row).collect::<Vec<_>>().join(", "))).await;
    }
    rows(session, "INSERT INTO t VALUES (200, NULL, NULL)").await;
    rows(session, "INSERT INTO t VALUES (201, ST_GeomFromText('POINT EMPTY'), NULL)").await;
    rows(session, "DELETE FROM t WHERE id % 7 = 0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn pruning_never_changes_an_answer() {
    let tables = [
        ") WITH (",
        ") WITH ('deletion-vectors.enabled' = 'true', 'target-file-row-num' = '10',",
        ", PRIMARY KEY (id)) WITH ('bucket' = '1', 'write-only' = 'true',",
    ];
    for (seed, table) in tables.into_iter().enumerate() {
        let folder = tempfile::tempdir().unwrap();
        let mut dice = StdRng::seed_from_u64(seed as u64);
        let pruned = session(text(folder.path()), OpenOptions::new()).await;
        let unpruned = session(text(folder.path()), OpenOptions::new()).await;
        rows(&unpruned, "SET datafusion.execution.parquet.pruning = false").await;
        rows(&pruned, &format!("CREATE TABLE t (id INT, g GEOMETRY, globe GEOGRAPHY{table} 'file.block-size' = '1')"))
            .await;
        fill(&pruned, &mut dice, seed == 2).await;
        if seed == 1 {
            rows(&pruned, "CALL sys.compact(table => 't', order_strategy => 'hilbert', order_by => 'g')").await;
            rows(&pruned, "DELETE FROM t WHERE id % 5 = 0").await;
        }
        let mut skipped = 0;
        let mut matched = 0;
        for _ in 0..40 {
            let sql = format!("SELECT id FROM t WHERE {}", filter(&mut dice));
            let (got, scan) = rows_and_scan(&pruned, &sql).await;
            let (expected, full_scan) = rows_and_scan(&unpruned, &sql).await;
            assert_eq!(got, expected, "seed {seed}: {sql}");
            assert_eq!(metric(&*full_scan, "row_groups_skipped_by_box"), 0);
            skipped += metric(&*scan, "row_groups_skipped_by_box");
            matched += got.len();
        }
        assert!(skipped > 20 && matched > 20, "seed {seed} skipped {skipped} row groups and matched {matched} rows");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn ordering_makes_a_window_skip_row_groups() {
    let folder = tempfile::tempdir().unwrap();
    let session = session(text(folder.path()), OpenOptions::new()).await;
    rows(
        &session,
        "CREATE TABLE t AS SELECT value AS id, ST_Point(value % 400, value / 400 * 77 % 250) AS g FROM range(100000)",
    )
    .await;
    let sql = "SELECT count(*) FROM t WHERE ST_Intersects(g, ST_MakeEnvelope(10, 10, 19, 19))";
    for curve in ["hilbert", "zorder"] {
        rows(&session, &format!("CALL sys.compact(table => 't', order_strategy => '{curve}', order_by => 'g')")).await;
        let (count, scan) = rows_and_scan(&session, sql).await;
        assert_eq!(count, ["100"]);
        assert!(metric(&*scan, "row_groups_skipped_by_box") >= 2, "{curve}");
    }
}

#[test]
fn geo_types_values_make_a_column_and_come_back() {
    let shapes: [Option<Geometry>; 4] = [
        Some(point!(x: 1.0, y: 2.0).into()),
        None,
        Some(line_string![(x: 0.0, y: 0.0), (x: 3.0, y: 4.0)].into()),
        Some(MultiPoint(Vec::new()).into()),
    ];
    let column = geometry::from_geometries(shapes.iter().map(Option::as_ref)).unwrap();
    assert_eq!(geometry::to_geometries(&column).unwrap(), shapes);
    assert_eq!(geometry::to_wkt(column.value(2)).unwrap(), "LINESTRING(0 0,3 4)");
    let boxes = geometry::from_geometries([Some(Geometry::Rect(Rect::new((0.0, 0.0), (1.0, 1.0))))]).unwrap();
    assert!(geometry::to_wkt(boxes.value(0)).unwrap().starts_with("POLYGON"));
    assert!(geometry::to_wkt(&column.value(2)[..20]).is_err());
}
