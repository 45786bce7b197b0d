//! The records of an offer, beside what was declared. All but a pass are under the offer's uid.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_model::offer::{LoanAnswer, Terms};
use shoal_model::{Digest, MemberId, Price, Timestamp, Uid};

use crate::Body;

/// A borrower's token, by its hash. It outlasts the offer, so that its bearer is told of the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pass {
    pub hash: Digest,
    pub offer: Uid,
}

impl Body for Pass {
    const KIND: &'static str = "offer-pass";

    fn name(&self) -> Option<String> {
        Some(self.hash.hex())
    }
}

/// The lender has withdrawn it. That is never undone, and the earlier deadline wins.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Notice {
    pub at: Timestamp,
    pub deadline: Timestamp,
}

impl Body for Notice {
    const KIND: &'static str = "offer-notice";

    fn rank(&self) -> [u64; 3] {
        let earliness = |time: Timestamp| i64::MAX.abs_diff(time.0);
        [earliness(self.deadline), earliness(self.at), 0]
    }
}

/// One of the things that are said of an offer. Of each, the last word wins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Word {
    pub generation: u64,
    pub writer: MemberId,
    pub said: OfferField,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OfferField {
    /// At the lender, by one of the hosts that the offer was imported as.
    Answer { tenant: String, answer: LoanAnswer },
    /// At the borrower, by the lender.
    Terms(Arc<Terms>),
    /// At the borrower, by a user.
    Verdict(Consent),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consent {
    /// At the prices that the lender had stated by then.
    Accepted {
        prices: BTreeMap<String, Price>,
    },
    Refused {
        deadline: Timestamp,
    },
}

impl Body for Word {
    const KIND: &'static str = "offer-word";
    const IS_TOLERANT: bool = true;

    fn part(&self) -> String {
        match &self.said {
            OfferField::Answer { tenant, .. } => format!("answer {tenant}"),
            OfferField::Terms(_) => "terms".into(),
            OfferField::Verdict(_) => "verdict".into(),
        }
    }

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}
