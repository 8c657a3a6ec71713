import { spawnSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import t from 'tap'
import { faults, fullDisk } from '../../dist/bench/chaos/faults.js'

const main = fileURLToPath(new URL('../../dist/bench/chaos/main.js', import.meta.url))

function chaos(t, ...args) {
  const env = { ...process.env, TMPDIR: t.testdir() }
  return spawnSync(process.execPath, [main, ...args.map(String)], { env, encoding: 'utf8' })
}

t.test('a short run has each kind of fault, and no violation', async (t) => {
  const size = ['--requests', 5000, '--faults', faults.length]
  const { status, stdout, stderr } = chaos(t, ...size, '--max-seconds', 600)
  t.equal(status, 0, 'exits with 0', { stdout, stderr })
  t.match(stdout, /^Violations: 0$/m)
  const countOf = (label) =>
    Number(stdout.split(`| ${label} | `)[1]?.split(' ')[0].replaceAll(',', ''))
  const hasDisk = !stdout.includes('The disk was never full')
  const rows = [
    ...new Set(faults.filter((it) => hasDisk || it !== fullDisk).map(({ kind }) => kind)),
    ...(hasDisk ? ['A job that a full disk refused'] : []),
    'Acknowledged',
    'Bad, and refused',
    '200, with its own result',
    '500 or 507, in the batch of a killed worker',
    'Broken by kill -9',
    'Accepted with 202',
    'With an Idempotency-Key',
  ]
  for (const label of rows) t.ok(countOf(label) > 0, label)
  t.ok(countOf('All') >= 5000)
  t.equal(countOf('Succeeded'), countOf('Accepted with 202') + countOf('With an Idempotency-Key'))
})

t.test('a run that passes its time bound fails', async (t) => {
  const { status, stdout } = chaos(t, '--max-seconds', 1)
  t.equal(status, 1)
  t.match(stdout, 'The run was not over within 1 s.')
})
