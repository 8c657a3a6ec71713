import { withWin } from '../../../dist/src/serving/traffic/battles.js'
import { applyRule } from '../../../dist/src/serving/traffic/ratings.js'

/** Battles between random pairs until one version is retired. `strengths` are by version. */
export function contest(strengths, battles, random) {
  const versions = Object.keys(strengths)
  const retire = { confidence: 0.95, tearDownAfter: 0 }
  let record = { weights: versions.map((it) => [it, 1]), retired: [], retire }
  let wins = []
  for (let battle = 1; battle <= battles; battle++) {
    const others = [...versions]
    const [one, other] = [0, 1].map(() => others.splice(Math.floor(random() * others.length), 1)[0])
    const hasWon = random() * (strengths[one] + strengths[other]) < strengths[one]
    const pair = hasWon ? [one, other] : [other, one]
    wins = withWin(wins, ...pair)
    record = applyRule(record, wins, pair, 0)
    if (record.retired.length > 0) return { retired: record.retired[0].version, battle, record }
  }
  return { record }
}
