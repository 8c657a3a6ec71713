import t from 'tap'
import { serve } from '../../support/cli.js'
import { modelFolder } from '../../support/files.js'
import { jobResult, jobStatus, notes, release } from '../../support/workflows.js'
import { count, handler, submit } from './crash-support.js'

t.test('a job outlives its worker, and one that kills workers fails alone', async (t) => {
  const yaml = 'isolation: process\nbatchSize: 2\nmaxBatchDelay: 1000'
  const server = await serve(t, ['m'], { files: modelFolder('m', { handler, yaml }) })
  release(server, 'go')
  const unlucky = await submit(server, 'unlucky')
  t.equal((await jobResult(server, unlucky)).text, 'unlucky')
  t.equal((await jobStatus(server, unlucky)).nodes[0].attempts, 2)

  const [poison, bystander] = [await submit(server, 'poison'), await submit(server, 'bystander')]
  t.equal((await jobResult(server, bystander)).text, 'bystander')
  t.match((await jobResult(server, poison)).body, { code: 507, message: 'Worker died.' })
  t.equal(notes(server).filter((line) => line.includes('poison')).length, 3)
})

t.test('a job that shared a batch with one that hangs is tried again alone', async (t) => {
  const yaml = 'batchSize: 2\nmaxBatchDelay: 1000\nresponseTimeout: 1'
  const server = await serve(t, ['m'], { files: modelFolder('m', { handler, yaml }) })
  release(server, 'go')
  const [hang, bystander] = await Promise.all(['hang', 'bystander'].map((it) => submit(server, it)))
  t.equal((await jobResult(server, bystander)).text, 'bystander')
  t.match((await jobResult(server, hang)).body, { code: 500, detail: /responseTimeout/ })
  t.equal(count(server, 'hang'), 1)
})
