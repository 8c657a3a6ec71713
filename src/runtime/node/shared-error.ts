/** What failed several requests at once. Its `cause` may quote any of them, so it goes only to the log. */
export class SharedError extends Error {
  constructor(cause: unknown) {
    super('Prediction failed', { cause })
  }
}
