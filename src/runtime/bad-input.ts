/** The request, not the handler or the model, is at fault. */
export class BadInput extends Error {
  readonly statusCode = 400
}
