//! The H-score and its nested forms (Xu and Zheng, *Multivariate Feature Extraction*).
//!
//! ```text
//! H(f, g) = E[f.g] - E[f].E[g] - 1/2 tr(Lf Lg),      Lf = E[f f'], Lg = E[g g']     (12)
//! ```
//!
//! Every nested form is a weighted sum of H over prefixes of F = [f-bar, f] and G = [g-bar, g].
//! If w(j) is the total weight of the prefixes that hold column j, the sum needs no loop:
//!
//! ```text
//! sum_j w(j) cov(Fj, Gj) - 1/2 sum_ij min(w(i), w(j)) LF(i,j) LG(i,j)
//! ```

use candle_core::{Result, Tensor, bail};

use crate::layers::tensor;

/// Which prefixes of the features are scored, and with what weights.
#[derive(Debug, Clone)]
pub struct Nesting {
    /// w(j), which never rises.
    weights: Vec<f32>,
}

impl Nesting {
    /// H(f, g) for `k` features. Its maximum fixes their span, not their order.
    pub fn plain(k: usize) -> Self {
        Self { weights: vec![1.0; k] }
    }

    /// H(f-bar, g-bar) + `lambda` H([f-bar, f], [g-bar, g]), which is eq. 26.
    pub fn two_term(k_bar: usize, k: usize, lambda: f32) -> Self {
        Self { weights: [vec![1.0 + lambda; k_bar], vec![lambda; k]].concat() }
    }

    /// The mean of H over the k + 1 prefixes [f-bar, f1..fi]. At its maximum the features are
    /// orthogonal, and ordered by what they add to S.
    pub fn orthogonalised(k_bar: usize, k: usize) -> Self {
        Self::weighted(k_bar, &vec![1.0 / (k + 1) as f32; k + 1])
    }

    /// The prefix [f-bar, f1..fi] has the weight `terms[i]`. Any positive weights have the
    /// same maximum (remark 3).
    pub fn weighted(k_bar: usize, terms: &[f32]) -> Self {
        let from = |term: usize| terms[term..].iter().sum();
        let first_terms = std::iter::repeat_n(0, k_bar).chain(1..terms.len());
        Self { weights: first_terms.map(from).collect() }
    }

    /// The score of a batch, with one row of `f` and of `g` for each sample.
    ///
    /// The estimate is unbiased: a row is never paired with itself in a product of expectations.
    /// Plugging in the batch's moments would shrink a correlation of 0.8 to 0.61 at 16 rows.
    pub fn score(&self, f: &Tensor, g: &Tensor) -> Result<Tensor> {
        let (rows, k) = f.dims2()?;
        if rows < 2 {
            bail!("the H-score needs a batch of at least 2 rows");
        }
        let n = rows as f64;
        let w = &self.weights;
        let overlap = w.iter().flat_map(|a| w.iter().map(|b| a.min(*b))).collect();
        let overlap = tensor(overlap, (k, k))?;
        let w = tensor(w.clone(), k)?;
        let gram = |x: &Tensor| x.t()?.matmul(x);

        let paired = (f * g)?;
        let covariance = ((paired.sum(0)? - ((f.sum(0)? * g.sum(0)?)? / n)?)? / (n - 1.0))?;
        let moments = (((gram(f)? * gram(g)?)? - gram(&paired)?)? / (n * (n - 1.0)))?;
        (w * covariance)?.sum_all()? - ((overlap * moments)?.sum_all()? * 0.5)?
    }
}
