import { checkClose } from './serve-models.js'

/** Parts a result into its scores, which may differ by rounding, and the `rest`, which may not. */
export function withoutScores(result) {
  const scores = []
  const rest = JSON.parse(JSON.stringify(result), (key, value) => {
    if (key !== 'score' && key !== 'scores') return value
    scores.push(...[value].flat())
    return undefined
  })
  return { scores, rest }
}

export function checkResult(t, actual, expected, message) {
  const [found, wanted] = [actual, expected].map(withoutScores)
  t.strictSame(found.rest, wanted.rest, message)
  checkClose(t, found.scores, wanted.scores, `${message}: scores`)
}

/** Checks that each `[body, pattern]` gets 400, with a message that matches. */
export async function checkRefusals(t, server, model, cases) {
  for (const [body, pattern] of cases) {
    const { status, body: error } = await server.predict(model, body)
    t.match([status, error.message], [400, pattern], String(pattern))
  }
}
