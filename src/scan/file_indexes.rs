//! Finds the files that their file indexes rule out for a query. It reads index files, so table providers call it before
//! they plan the scan. `tasks` then treats those files like the ones that their bounds rule out.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::logical_expr::Expr;

use super::filters::Filters;
use super::index_condition::{Condition, Matcher, Translator};
use super::prune::matching_files;
use crate::cache::Cache;
use crate::error::Result;
use crate::files::Naming;
use crate::paimon::data_format::DataFormat;
use crate::paimon::file_index::FileIndex;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Kind;
use crate::tasks::{REQUESTS_IN_FLIGHT, in_parallel};
use crate::view::{View, ViewFile};

impl Filters {
    /// Asks the indexes of the files that nothing cheaper rules out. The filters then suit only this view.
    pub(crate) async fn ask_file_indexes(
        &mut self,
        view: &View,
        filters: &[Expr],
        schema: &Arc<TableSchema>,
    ) -> Result<()> {
        if filters.is_empty() || !view.files.iter().any(has_indexes) || !schema.config().scan()?.reads_file_indexes {
            return Ok(());
        }
        let mut conditions = HashMap::new();
        let mut tests = Vec::new();
        for index in self.files_worth_asking(view)? {
            let file = view.files[index].clone();
            let Naming::Schema(written) = &file.data.naming else { continue };
            let format = file.data.format;
            let translate = || {
                let mut filters = filters.to_vec();
                filters.retain(|filter| format != DataFormat::Orc || !tests_what_orc_alters(filter, schema, written));
                Translator { current: schema, written }.all_of(&filters).map(Arc::new)
            };
            let key = (written.id, format == DataFormat::Orc);
            let Some(condition) = conditions.entry(key).or_insert_with(translate).clone() else { continue };
            let cache = view.cache();
            tests.push(async move { Ok(is_ruled_out(&file, &condition, &cache).await?.then_some(index)) });
        }
        self.ruled_out_by_index = in_parallel(REQUESTS_IN_FLIGHT, tests).await?.into_iter().flatten().collect();
        Ok(())
    }

    fn files_worth_asking(&self, view: &View) -> Result<Vec<usize>> {
        let by_bounds = matching_files(view, self.values.as_ref());
        // A merged value can differ from every stored one, so no index speaks for the files of a streaming merge.
        let merges = view.rules.as_ref().is_some_and(|rules| !rules.engine.picks_a_stored_row());
        let buckets = view.buckets.iter().zip(self.matching_buckets(view)?).filter(|(_, matches)| *matches);
        let files = buckets.flat_map(|(bucket, _)| if merges { bucket.plain_files() } else { bucket.files.clone() });
        Ok(files.filter(|file| by_bounds[*file] && has_indexes(&view.files[*file])).collect())
    }
}

/// Java indexes the values that it is given, and its ORC writer then changes some timestamps and `CHAR`s.
fn tests_what_orc_alters(filter: &Expr, current: &TableSchema, written: &TableSchema) -> bool {
    let is_altered = |kind: &Kind| matches!(kind, Kind::Timestamp(_) | Kind::TimestampLtz(_) | Kind::Char(_));
    let ids: Vec<_> =
        filter.column_refs().iter().filter_map(|column| Some(current.field(&column.name).ok()?.id)).collect();
    written.fields.iter().any(|field| ids.contains(&field.id) && field.find(&is_altered).is_some())
}

fn has_indexes(file: &ViewFile) -> bool {
    file.entry().is_some_and(|entry| entry.embedded_index.is_some() || !entry.extra_files.is_empty())
}

/// An index that is missing or damaged rules nothing out.
async fn is_ruled_out(file: &ViewFile, condition: &Condition, cache: &Cache) -> Result<bool> {
    let Some(entry) = file.entry() else { return Ok(false) };
    let outcome = FileIndex::load(entry, &file.data.location, cache).await.and_then(|index| match index {
        Some(index) => Ok(Matcher::new(&index, file.data.all_rows()).rows(condition)?.is_empty()),
        None => Ok(false),
    });
    match outcome {
        Err(error) if error.is_unreadable() => {
            log::warn!("read a data file without its file index: {}", error.without_advice());
            Ok(false)
        }
        outcome => outcome,
    }
}
