//! Wraps a function of `geodatafusion` so that it checks its arguments' coordinate systems and returns WKB.
//! `register` wraps each one that we do not replace.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, ListArray, StructArray};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use geo_traits::{Dimensions, GeometryTrait, GeometryType, PointTrait};
use geoarrow_array::array::WkbArray;
use geoarrow_schema::{Dimension, PointType};

use super::arguments::{as_wkb, check_not_plain_binary, check_planar, common_system, invoke_guarded};
use crate::error::{Result, error};
use crate::files::strict_cast;
use crate::geo::CoordinateSystem;
use crate::geo::values::parse;
use crate::paimon::arrow_types::EXTENSION_NAME;

/// These do not depend on how edges run, so they take geographies too.
const ACCESSORS: [&str; 11] = [
    "st_coorddim",
    "st_dump",
    "st_endpoint",
    "st_geohash",
    "st_geometrytype",
    "st_isclosed",
    "st_isempty",
    "st_ndims",
    "st_npoints",
    "st_numinteriorrings",
    "st_startpoint",
];
/// These take only GeoArrow's own points: how many, and with which dimensions.
const NATIVE_POINT_FUNCTIONS: [(&str, usize, Dimension); 3] =
    [("st_geohash", 1, Dimension::XY), ("st_makebox2d", 2, Dimension::XY), ("st_3dmakebox", 2, Dimension::XYZ)];
/// Stands in for an empty point, which `geo` does not have.
const EMPTY_MULTI_POINT: [u8; 9] = [1, 4, 0, 0, 0, 0, 0, 0, 0];
/// These would take M for Z.
const Z_FUNCTIONS: [&str; 4] = ["st_zmin", "st_zmax", "box3d", "st_box3d"];
/// These answer an empty shape with an infinity.
const MIN_MAX_FUNCTIONS: [&str; 6] = ["st_xmin", "st_xmax", "st_ymin", "st_ymax", "st_zmin", "st_zmax"];

#[derive(Debug, PartialEq, Eq, Hash)]
struct Adapter {
    inner: Arc<ScalarUDF>,
    points: Option<PointType>,
    signature: Signature,
}

pub(super) fn adapt(inner: &Arc<ScalarUDF>) -> ScalarUDF {
    let (points, signature) = match NATIVE_POINT_FUNCTIONS.into_iter().find(|(name, ..)| *name == inner.name()) {
        Some((_, count, dimension)) => {
            (Some(PointType::new(dimension, Arc::default())), Signature::any(count, Volatility::Immutable))
        }
        None => (None, inner.signature().clone()),
    };
    ScalarUDF::new_from_impl(Adapter { inner: Arc::clone(inner), points, signature })
}

impl Adapter {
    fn is_accessor(&self) -> bool {
        ACCESSORS.contains(&self.name())
    }

    /// Returns the argument fields in the form that the wrapped function takes.
    fn inner_fields(&self, fields: &[FieldRef]) -> Vec<FieldRef> {
        let as_binary = |field: &FieldRef| {
            if field.data_type().is_binary() {
                Arc::new(Field::clone(field).with_data_type(DataType::Binary))
            } else {
                Arc::clone(field)
            }
        };
        match &self.points {
            Some(points) => fields.iter().map(|field| Arc::new(points.to_field(field.name(), true))).collect(),
            None => fields.iter().map(as_binary).collect(),
        }
    }

    /// Checks one WKB value, and returns the bytes to give to the wrapped function.
    fn inner_shape<'a>(&self, bytes: &'a [u8]) -> Result<&'a [u8]> {
        let shape = parse(bytes)?;
        if shape.dim() == Dimensions::Xym && Z_FUNCTIONS.contains(&self.name()) {
            return Err(error!(Invalid, "a shape has M, but no Z"));
        }
        let is_empty_point = matches!(shape.as_type(), GeometryType::Point(point) if point.coord().is_none());
        Ok(if is_empty_point && !self.is_accessor() { &EMPTY_MULTI_POINT } else { bytes })
    }

    fn inner_value(&self, value: &ColumnarValue, field: &Field, rows: usize) -> Result<ColumnarValue> {
        if self.points.is_none() && !field.data_type().is_binary() {
            return Ok(value.clone());
        }
        let shapes = as_wkb(&value.to_array(rows)?, field)?;
        let shapes = shapes.iter().map(|shape| shape.map(|shape| self.inner_shape(shape)).transpose());
        let shapes = shapes.collect::<Result<BinaryArray>>()?;
        let Some(points) = &self.points else { return Ok(ColumnarValue::Array(Arc::new(shapes))) };
        let points = geoarrow_array::cast::from_wkb(&WkbArray::new(shapes, Arc::default()), points.clone().into());
        Ok(points.map_err(|cause| error!(Invalid, source: cause, "it takes points: {cause}"))?.to_array_ref().into())
    }

    fn call(&self, args: &ScalarFunctionArgs, rows: usize) -> Result<ArrayRef> {
        if !self.is_accessor() || args.return_type().is_binary() || args.return_type().is_nested() {
            check_not_plain_binary(&args.arg_fields)?;
        }
        self.checked_system(&args.arg_fields)?;
        let arg_fields = self.inner_fields(&args.arg_fields);
        let constants: Vec<_> = args
            .args
            .iter()
            .map(|arg| if let ColumnarValue::Scalar(value) = arg { Some(value) } else { None })
            .collect();
        let return_field = self
            .inner
            .return_field_from_args(ReturnFieldArgs { arg_fields: &arg_fields, scalar_arguments: &constants })?;
        let values = args.args.iter().zip(&args.arg_fields).map(|(value, field)| self.inner_value(value, field, rows));
        let result = self.inner.invoke_with_args(ScalarFunctionArgs {
            args: values.collect::<Result<_>>()?,
            arg_fields,
            number_rows: rows,
            return_field: Arc::clone(&return_field),
            config_options: Arc::clone(&args.config_options),
        })?;
        let mut result = result.into_array(rows)?;
        // The box of an empty shape has infinite corners.
        if let Some(xmin) = result.as_struct_opt().and_then(|boxes| boxes.column_by_name("xmin")) {
            let is_empty = BooleanArray::from_unary(xmin.as_primitive::<Float64Type>(), f64::is_infinite);
            result = nullif(&result, &is_empty)?;
        }
        result = convert_result(&result, &return_field, &args.return_field)?;
        if MIN_MAX_FUNCTIONS.contains(&self.name())
            && let Some(numbers) = result.as_primitive_opt::<Float64Type>()
        {
            result = Arc::new(numbers.unary_opt::<_, Float64Type>(|number| number.is_finite().then_some(number)));
        }
        // Some of the functions overlook a NULL in one of their arguments.
        for arg in &args.args {
            let arg = arg.to_array(rows)?;
            if arg.logical_null_count() > 0 {
                result = nullif(&result, &is_null(&arg)?)?;
            }
        }
        Ok(result)
    }

    /// Returns the arguments' common coordinate system, and refuses a geography unless the function is an accessor.
    fn checked_system(&self, fields: &[FieldRef]) -> Result<CoordinateSystem> {
        let system = common_system(fields)?;
        if !self.is_accessor() {
            check_planar(&system)?;
        }
        Ok(system)
    }

    /// Returns the wrapped function's result field with its shapes as WKB. Boxes stay as they are, for the functions
    /// that take them.
    fn result_field(&self, field: &Field, system: &CoordinateSystem) -> Field {
        let part = |part: &FieldRef| Arc::new(self.result_field(part, system));
        match (CoordinateSystem::of(field), field.data_type()) {
            (Some(own), _) => {
                let result_system = if own.crs.is_some() && system.crs.is_none() { &own } else { system };
                let wkb = result_system.field(field.name());
                if field.extension_type_name() != Some("geoarrow.box") {
                    return wkb;
                }
                let mut metadata = wkb.metadata().clone();
                metadata.insert(EXTENSION_NAME.to_owned(), "geoarrow.box".to_owned());
                field.clone().with_metadata(metadata)
            }
            (None, DataType::List(element)) => field.clone().with_data_type(DataType::List(part(element))),
            (None, DataType::Struct(all)) => {
                field.clone().with_data_type(DataType::Struct(all.iter().map(part).collect()))
            }
            (None, _) => field.clone(),
        }
    }
}

/// Converts the wrapped function's result from the field `given` to the field `wanted`.
fn convert_result(array: &ArrayRef, given: &Field, wanted: &Field) -> Result<ArrayRef> {
    Ok(match (array.data_type(), wanted.data_type()) {
        (from, to) if from == to => Arc::clone(array),
        (_, DataType::Binary) => Arc::new(as_wkb(array, given)?),
        (DataType::List(from), DataType::List(to)) => {
            let (_, offsets, values, nulls) = array.as_list::<i32>().clone().into_parts();
            Arc::new(ListArray::try_new(Arc::clone(to), offsets, convert_result(&values, from, to)?, nulls)?)
        }
        (DataType::Struct(from), DataType::Struct(to)) => {
            let parts = array.as_struct().columns().iter().zip(from).zip(to);
            let parts = parts.map(|((part, from), to)| convert_result(part, from, to)).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new(to.clone(), parts, array.nulls().cloned())?)
        }
        (_, to) => strict_cast(array, to)?,
    })
}

impl ScalarUDFImpl for Adapter {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn aliases(&self) -> &[String] {
        self.inner.aliases()
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.inner.documentation()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> EngineResult<DataType> {
        self.inner.return_type(types)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> EngineResult<FieldRef> {
        let system = self.checked_system(args.arg_fields).map_err(|error| error.context(self.name()))?;
        // The point constructors panic on a NULL SRID. Any other NULL needs no special type.
        let constants: Vec<_> =
            args.scalar_arguments.iter().map(|value| value.filter(|value| !value.is_null())).collect();
        let inner = ReturnFieldArgs { arg_fields: &self.inner_fields(args.arg_fields), scalar_arguments: &constants };
        Ok(Arc::new(self.result_field(&*self.inner.return_field_from_args(inner)?, &system).with_nullable(true)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        invoke_guarded(self.name(), &args, |rows| self.call(&args, rows))
    }
}
