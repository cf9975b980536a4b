/** What companions offer to each other, by name. Each adds its entry by augmenting this interface. */
// eslint-disable-next-line @typescript-eslint/no-empty-object-type -- core knows no companion
export interface OfferMap {}

/** Lets one companion use another without loading its entry point. */
export class Offers {
  readonly #offers = new Map<string, unknown>();

  add<Name extends keyof OfferMap>(name: Name, offer: OfferMap[Name]): void {
    this.#offers.set(name, offer);
  }

  /** Companions are created in no fixed order, so ask in a lifecycle step or later. */
  find<Name extends keyof OfferMap>(name: Name): OfferMap[Name] | undefined {
    return this.#offers.get(name) as OfferMap[Name] | undefined;
  }
}
