//! A pool's `update`, from Kubernetes' `maxSurge` and `maxUnavailable`.

use shoal_model::Count;

use crate::draft::Draft;
use crate::field::Field;
use crate::location::Result;

/// One of the pools that a source's pool is split into.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) index: u64,
    pub(super) of: u64,
}

impl Part {
    pub(super) const WHOLE: Self = Self { index: 0, of: 1 };

    /// This part's share of `total`. The first parts get the remainder.
    pub(super) fn share(self, total: u64) -> u64 {
        total / self.of + u64::from(self.index < total % self.of)
    }
}

/// The value of `maxSurge` or `maxUnavailable`: a count of replicas, or a percentage of them.
#[derive(Clone, Copy)]
enum UpdateLimit {
    Members(u64),
    Percent(u64),
}

fn parse_limit(text: &str) -> Result<UpdateLimit, String> {
    let bound = match text.strip_suffix('%') {
        Some(percent) => {
            percent.parse().map(|percent: u16| UpdateLimit::Percent(percent.into())).ok()
        }
        None => text.parse().map(|Count(count)| UpdateLimit::Members(count)).ok(),
    };
    bound.ok_or_else(|| format!("{text:?} is not a bound; write it like 2 or 25%"))
}

/// Sets the pool's update bounds from `maxSurge` and `maxUnavailable` in `from`. As in Kubernetes,
/// a percentage rounds up for the first and down for the second.
pub(super) fn set_update_limits(
    pool: &mut Draft,
    from: &Field<'_>,
    replicas: u64,
    part: Part,
) -> Result<()> {
    let fields = [from.get("maxSurge"), from.get("maxUnavailable")];
    let given = fields[0].number(parse_limit)?.unwrap_or(UpdateLimit::Members(1));
    let members = |bound, rounding| match bound {
        UpdateLimit::Members(count) => part.share(count),
        UpdateLimit::Percent(percent) => (replicas * percent + rounding) / 100,
    };
    let mut surge = members(given, 99);
    let mut unavailable =
        members(fields[1].number(parse_limit)?.unwrap_or(UpdateLimit::Members(0)), 0);
    // With both bounds at 0, no replica could ever be replaced.
    match (surge + unavailable, given) {
        (0, UpdateLimit::Members(0) | UpdateLimit::Percent(0)) => unavailable = 1,
        (0, _) => surge = 1,
        _ => {}
    }
    pool.set("update.max_surge", &fields[0], surge);
    pool.set("update.max_unavailable", &fields[1], unavailable);
    Ok(())
}
