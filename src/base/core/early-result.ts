/** A registered symbol, since the built-in handlers have their own copy of this module. */
export const earlyResult: unique symbol = Symbol.for('ortserve.earlyResult')

/** What a built-in handler's `preprocess` returns to respond without running the model. */
export type EarlyResult = { readonly [earlyResult]: unknown }

export function isEarlyResult(prepared: unknown): prepared is EarlyResult {
  return typeof prepared === 'object' && prepared !== null && earlyResult in prepared
}
