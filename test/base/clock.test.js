import { mock } from 'node:test'
import t from 'tap'
import { systemClock } from '../../dist/src/base/core/clock.js'

t.test('a delay beyond the range of a timer neither fires early nor is lost', async (t) => {
  const tenMillionSeconds = 1e10
  const fired = []
  mock.timers.enable({ apis: ['setTimeout'] })
  systemClock.after(tenMillionSeconds, () => fired.push('kept'))
  const cancel = systemClock.after(tenMillionSeconds, () => fired.push('cancelled'))
  const step = 2 ** 31 - 1
  for (let i = 0; i < 4; i++) mock.timers.tick(step)
  cancel()
  mock.timers.tick(tenMillionSeconds - 4 * step - 1)
  const early = [...fired]
  mock.timers.tick(1)
  mock.timers.reset()
  t.strictSame(early, [])
  t.strictSame(fired, ['kept'])
})
