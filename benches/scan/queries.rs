//! The queries, by name. Each orders its rows fully, so that answers can be compared.

pub fn all(scale: f64) -> [(&'static str, String); 5] {
    // TPC-H uses the first 8 of every 32 order keys. This one is near the middle.
    let key = (scale * 3_000_000.0) as u64 / 32 * 32 + 1;
    [
        ("Q1", Q1.to_owned()),
        ("Q6", Q6.to_owned()),
        ("Top 10 by price", TOP_TEN.to_owned()),
        ("Key lookup", format!("SELECT * FROM lineitem WHERE l_orderkey = {key} AND l_linenumber = 1")),
        ("COUNT(*)", "SELECT count(*) FROM lineitem".to_owned()),
    ]
}

const Q1: &str = "
    SELECT l_returnflag, l_linestatus, sum(l_quantity), sum(l_extendedprice),
        sum(l_extendedprice * (1 - l_discount)) AS discounted,
        sum(l_extendedprice * (1 - l_discount) * (1 + l_tax)) AS charged,
        avg(l_quantity), avg(l_extendedprice), avg(l_discount), count(*)
    FROM lineitem
    WHERE l_shipdate <= DATE '1998-09-02'
    GROUP BY l_returnflag, l_linestatus
    ORDER BY l_returnflag, l_linestatus";

const Q6: &str = "
    SELECT sum(l_extendedprice * l_discount) AS revenue
    FROM lineitem
    WHERE l_shipdate >= DATE '1994-01-01' AND l_shipdate < DATE '1995-01-01'
        AND l_discount BETWEEN 0.05 AND 0.07 AND l_quantity < 24";

const TOP_TEN: &str = "
    SELECT l_orderkey, l_linenumber, l_extendedprice
    FROM lineitem
    ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber
    LIMIT 10";
