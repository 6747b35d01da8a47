/** A binary heap. Its first item is one that no other comes before. */
export class Heap<T> {
  readonly #items: T[] = [];
  readonly #comesBefore: (a: T, b: T) => boolean;

  constructor(comesBefore: (a: T, b: T) => boolean) {
    this.#comesBefore = comesBefore;
  }

  get size(): number {
    return this.#items.length;
  }

  get first(): T | undefined {
    return this.#items[0];
  }

  clear(): void {
    this.#items.length = 0;
  }

  push(item: T): void {
    let index = this.#items.push(item) - 1;
    while (index > 0 && this.#swapIfBefore(index, (index - 1) >> 1)) index = (index - 1) >> 1;
  }

  removeFirst(): void {
    const items = this.#items;
    const last = items.pop() as T;
    if (items.length === 0) return;
    items[0] = last;
    for (let index = 0, left = 1; left < items.length; left = 2 * index + 1) {
      const isRightFirst =
        left + 1 < items.length && this.#comesBefore(items[left + 1] as T, items[left] as T);
      const child = isRightFirst ? left + 1 : left;
      if (!this.#swapIfBefore(child, index)) return;
      index = child;
    }
  }

  #swapIfBefore(child: number, parent: number): boolean {
    const lower = this.#items[child] as T;
    const upper = this.#items[parent] as T;
    if (!this.#comesBefore(lower, upper)) return false;
    this.#items[child] = upper;
    this.#items[parent] = lower;
    return true;
  }
}
