//! An offer's records other than its spec. All except [`OfferToken`] are stored under the offer's
//! uid.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use shoal_model::offer::{LoanAnswer, Terms};
use shoal_model::{Digest, MemberId, Price, Timestamp, Uid};

use crate::Body;

/// A borrower's token, by its hash. It outlasts the offer, so that its bearer is told of the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfferToken {
    pub hash: Digest,
    pub offer: Uid,
}

impl Body for OfferToken {
    const KIND: &'static str = "offer-pass";

    fn name(&self) -> Option<String> {
        Some(self.hash.hex())
    }
}

/// Says that the lender has withdrawn the offer. This is never undone; the earlier deadline wins.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WithdrawalNotice {
    pub at: Timestamp,
    pub deadline: Timestamp,
}

impl Body for WithdrawalNotice {
    const KIND: &'static str = "offer-notice";

    fn rank(&self) -> [u64; 3] {
        let earliness = |time: Timestamp| i64::MAX.abs_diff(time.0);
        [earliness(self.deadline), earliness(self.at), 0]
    }
}

/// One field of an offer's state. Each field merges separately, and its highest generation wins.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OfferUpdate {
    pub generation: u64,
    pub writer: MemberId,
    #[serde(rename = "said")]
    pub field: OfferField,
}

/// The field that an [`OfferUpdate`] sets, with its new value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OfferField {
    /// In the lender's ledger: the answer of one of the hosts that the offer was imported as.
    Answer { tenant: String, answer: LoanAnswer },
    /// In the borrower's ledger: the terms that the lender has stated.
    Terms(Arc<Terms>),
    /// In the borrower's ledger: a user's decision to accept or refuse the offer.
    Verdict(Consent),
}

/// The decision of a borrower's user to accept or refuse an offer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Consent {
    /// The user accepted the offer at these prices, which the lender had stated by then.
    Accepted {
        prices: BTreeMap<String, Price>,
    },
    Refused {
        deadline: Timestamp,
    },
}

impl Body for OfferUpdate {
    const KIND: &'static str = "offer-word";

    fn part(&self) -> String {
        match &self.field {
            OfferField::Answer { tenant, .. } => format!("answer {tenant}"),
            OfferField::Terms(_) => "terms".into(),
            OfferField::Verdict(_) => "verdict".into(),
        }
    }

    fn rank(&self) -> [u64; 3] {
        [self.generation, self.writer.to_u64(), 0]
    }
}
