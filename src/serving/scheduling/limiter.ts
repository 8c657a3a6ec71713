/** Admission control for a queue: counts the requests that it holds and their bytes. */
export class Limiter {
  count = 0
  bytes = 0

  /** Which limit one more request of this size would break. An empty queue takes any size. */
  overflow(bytes: number, maxCount: number, maxBytes: number): 'count' | 'bytes' | undefined {
    if (this.count >= maxCount) return 'count'
    const isEmpty = this.count === 0 && this.bytes === 0
    return !isEmpty && this.bytes + bytes > maxBytes ? 'bytes' : undefined
  }

  /** A `count` of 0 adds only the bytes, as for the further items of a list. */
  add(bytes: number, count = 1): void {
    this.count += count
    this.bytes += bytes
  }

  remove(bytes: number, count = 1): void {
    this.add(-bytes, -count)
  }
}
