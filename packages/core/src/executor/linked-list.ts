interface Linked<Item> {
  previous: Item | undefined;
  next: Item | undefined;
}

/**
 * A first-in, first-out list whose links are in its items, so every change is O(1) and allocates
 * nothing. An item is in one list at a time.
 */
export class LinkedList<Item extends Linked<Item>> {
  first: Item | undefined;
  size = 0;
  last: Item | undefined;

  push(item: Item): void {
    item.previous = this.last;
    if (this.last) this.last.next = item;
    else this.first = item;
    this.last = item;
    this.size++;
  }

  shift(): Item | undefined {
    const item = this.first;
    if (item) this.remove(item);
    return item;
  }

  remove(item: Item): void {
    const { previous, next } = item;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    item.previous = item.next = undefined;
    this.size--;
  }

  *[Symbol.iterator](): Generator<Item> {
    for (let item = this.first; item; item = item.next) yield item;
  }
}
