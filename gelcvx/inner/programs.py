"""The minimum-discrepancy primal and the GEL dual, as CVXPY problems.

    primal   min  Σ d_i F(ω_i) + h(s)      with  s = Σ d_i ω_i X_i  and  l_i ≤ ω_i ≤ u_i
    dual     max  −h*(−λ) − Σ d_i G_i(λ'X_i)

With d = 1, s = 0 and no bounds they are Equation 1, and the right side of Theorem 1.
"""

import cvxpy as cp

from gelcvx.divergences.parabolas import ExactForm
from gelcvx.inner.statement import Form


def primal(form: Form, F: ExactForm) -> cp.Problem:
    """Its first constraint defines the totals, and has the dual value −λ."""
    omega = cp.Variable(form.X.shape[0], name="omega")
    discrepancy, domain = F.total(omega, form.rows.base)
    s, cost, allowed = form.totals.in_primal()
    totals = form.X.weighted(form.rows.base).T @ omega == s
    constraints = [totals, *allowed, *form.rows.limits(omega), *domain]
    return cp.Problem(cp.Minimize(discrepancy + cost), constraints)


def dual(form: Form, G: ExactForm, *, with_weights: bool = False) -> cp.Problem:
    """`with_weights` gives λ'X_i a variable of its own, by a last constraint with the value d∘ω."""
    lam = cp.Variable(form.X.shape[1], name="lam")
    v = cp.Variable(form.X.shape[0]) if with_weights else form.X.values @ lam
    total, domain = form.rows.dual_total(G, v)
    reward, allowed = form.totals.in_dual(lam)
    link = [form.X.values @ lam == v] if with_weights else []
    return cp.Problem(cp.Maximize(reward - total), [*allowed, *domain, *link])
