import { setImmediate as turn } from 'node:timers/promises'
import t from 'tap'
import { RefusalPacer } from '../../dist/src/api/http/refusal-pacer.js'

t.test('refusals go out in order, two in each turn, and the first with no wait', async (t) => {
  const [pacer, sent] = [new RefusalPacer(), []]
  for (const id of 'abcde') pacer.refuse(() => sent.push(id))
  const seen = [sent.join('')]
  for (let turns = 0; turns < 2; turns++) seen.push(await turn().then(() => sent.join('')))
  t.strictSame(seen, ['ab', 'abcd', 'abcde'])
})

t.test('what it holds is bounded', async (t) => {
  const pacer = new RefusalPacer()
  let sent = 0
  for (let count = 0; count < 10_000; count++) pacer.refuse(() => sent++)
  t.equal(sent, 10_000 - 8192)
})
