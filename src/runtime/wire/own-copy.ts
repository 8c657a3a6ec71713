/** A copy with memory of its own. In a batch, a request's bytes share theirs with other clients'. */
export function ownCopy(bytes: Uint8Array): Buffer {
  return Buffer.from(new Uint8Array(bytes).buffer)
}
