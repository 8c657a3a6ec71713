import { setImmediate as turn } from 'node:timers/promises'
import t from 'tap'
import { RejectionThrottle } from '../../dist/src/api/http/errors.js'

t.test('rejections go out in order, two in each turn, and the first with no wait', async (t) => {
  const [throttle, sent] = [new RejectionThrottle(), []]
  for (const id of 'abcde') throttle.schedule(() => sent.push(id))
  const seen = [sent.join('')]
  for (let turns = 0; turns < 2; turns++) seen.push(await turn().then(() => sent.join('')))
  t.strictSame(seen, ['ab', 'abcd', 'abcde'])
})

t.test('what it holds is bounded', async (t) => {
  const throttle = new RejectionThrottle()
  let sent = 0
  for (let count = 0; count < 10_000; count++) throttle.schedule(() => sent++)
  t.equal(sent, 10_000 - 8192)
})
