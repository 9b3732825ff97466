//! Matrix products on slices, on the calling thread.

/// A view of a matrix.
#[derive(Clone, Copy)]
pub(super) struct MatrixView<'a> {
    values: &'a [f32],
    rows: usize,
    columns: usize,
    row_step: usize,
    column_step: usize,
}

impl<'a> MatrixView<'a> {
    /// Row-major `values` with `columns` columns.
    pub(super) fn new(values: &'a [f32], columns: usize) -> Self {
        Self { values, rows: values.len() / columns, columns, row_step: columns, column_step: 1 }
    }

    pub(super) fn t(self) -> Self {
        let Self { values, rows, columns, row_step, column_step } = self;
        Self { values, rows: columns, columns: rows, row_step: column_step, column_step: row_step }
    }
}

/// out += a b
pub(super) fn add_product(out: &mut [f32], a: MatrixView<'_>, b: MatrixView<'_>) {
    multiply(out, true, a, b);
}

/// out = a b
pub(super) fn set_product(out: &mut [f32], a: MatrixView<'_>, b: MatrixView<'_>) {
    multiply(out, false, a, b);
}

#[expect(unsafe_code, reason = "gemm has no safe interface, and candle's cannot accumulate")]
fn multiply(out: &mut [f32], accumulate: bool, a: MatrixView<'_>, b: MatrixView<'_>) {
    assert!(a.columns == b.rows && out.len() == a.rows * b.columns);
    // SAFETY: a `MatrixView` spans at most its slice, `out` has the product's size by the assertion,
    // and `out` cannot overlap the inputs because it is borrowed mutably.
    unsafe {
        gemm::gemm(
            a.rows,
            b.columns,
            a.columns,
            out.as_mut_ptr(),
            1,
            b.columns as isize,
            accumulate,
            a.values.as_ptr(),
            a.column_step as isize,
            a.row_step as isize,
            b.values.as_ptr(),
            b.column_step as isize,
            b.row_step as isize,
            1.0,
            1.0,
            false,
            false,
            false,
            gemm::Parallelism::None,
        );
    }
}
