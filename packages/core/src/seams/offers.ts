/** What companions offer to each other, by name. Each adds its entry by augmenting this interface. */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type -- core knows no companion
export interface OfferMap {}

/** Lets one companion use another without loading its entry point. */
export interface Offers {
  add<Name extends keyof OfferMap>(name: Name, offer: OfferMap[Name]): void;
  /** Companions are created in no fixed order, so ask in a lifecycle step or later. */
  find<Name extends keyof OfferMap>(name: Name): OfferMap[Name] | undefined;
}
