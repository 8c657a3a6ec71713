import type { HandlerRequest } from '../../src/core/handler.js'

/** For one text, the field `usage` asks how many tokens it took, as OpenAI's routes report. */
export function withUsage({ fields, state }: HandlerRequest, result: unknown): unknown {
  const { tokens } = state
  return tokens !== undefined && fields.usage === 'true' ? { result, tokens } : result
}
