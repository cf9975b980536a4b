import type { OfferMap, Offers } from '../seams/offers.js';

export class OfferRegistry implements Offers {
  readonly #offers = new Map<string, unknown>();

  add<Name extends keyof OfferMap>(name: Name, offer: OfferMap[Name]): void {
    this.#offers.set(name, offer);
  }

  find<Name extends keyof OfferMap>(name: Name): OfferMap[Name] | undefined {
    return this.#offers.get(name) as OfferMap[Name] | undefined;
  }
}
