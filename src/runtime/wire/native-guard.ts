const sealed = -1

/**
 * Ending a thread inside ONNX Runtime aborts the whole process. A thread counts its native calls
 * here, in shared memory, and the server ends it only after sealing the count at zero.
 */
export class NativeGuard {
  readonly #calls: Int32Array

  constructor(readonly memory = new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT)) {
    this.#calls = new Int32Array(memory)
  }

  /** Worker side. Once the guard is sealed, the call never starts. */
  async around<Result>(call: () => Promise<Result>): Promise<Result> {
    const calls = Atomics.load(this.#calls, 0)
    if (calls === sealed || Atomics.compareExchange(this.#calls, 0, calls, calls + 1) !== calls) {
      throw new Error('This worker is stopping.')
    }
    try {
      return await call()
    } finally {
      Atomics.sub(this.#calls, 0, 1)
    }
  }

  /** Server side. True once the thread is outside native code and can never enter it again. */
  trySeal(): boolean {
    return Atomics.compareExchange(this.#calls, 0, 0, sealed) <= 0
  }
}
