// Capacity that is lent and borrowed.

import { number, size } from "../format.js";
import { badge, card, code, facts, link, notice, tags, time, toneOf } from "../widgets.js";
import { bars } from "./bars.js";
import { cards } from "./cards.js";

export const offers = () =>
  cards("Offers", offer, ["No offers yet. Lend capacity with ", code("shoal offer create"), "."]);

/** @param {Offer} offer */
function offer({ status, ...offer }) {
  const { largest } = status;
  const isBorrowed = status.role === "borrower";
  return card(
    offer,
    [badge(isBorrowed ? "borrowed" : "lent"), badge(status.phase), status.withdrawn_at && badge("withdrawn")],
    bars(status),
    notice(status.message, toneOf(status.phase)),
    facts({
      Lender: isBorrowed && offer.cluster_id && code(offer.cluster_id),
      Host: isBorrowed && status.link !== "none" && link("host", offer.name),
      Share: offer.share ? `${offer.share}%` : null,
      Link: status.link,
      VMs: number(status.vms),
      "Largest free": largest && `${largest.cpu} CPU, ${size(largest.memory_mib)}`,
      "Prices an hour": tags(offer.prices),
      Labels: tags(offer.labels),
      Ends: time(status.deadline),
    }),
  );
}
