import { badRequest } from '../shared/errors.js'

/** Unicode's stream-safe format allows 30. */
const mostMarks = 256

/** The two halfwidth sound marks become combining ones under NFKC. */
const mark = String.raw`[\p{M}\uff9e\uff9f]`
const anyMark = new RegExp(mark, 'u')
const longRun = new RegExp(`(?<!${mark})${mark}{${mostMarks + 1}}`, 'u')
/** A normalizer may drop these, and so join two runs. */
const droppable = /[\p{C}\ufffd]/gu

/** Unicode normalisation sorts each run of combining marks in quadratic time. */
export function checkMarks(text: string): void {
  if (text.length <= mostMarks || !anyMark.test(text)) return
  if (!longRun.test(text.replace(droppable, ''))) return
  throw badRequest(
    `The text has more than ${mostMarks} combining marks in a row, which is the limit. Remove them.`,
  )
}
