import t from 'tap'
import { testKeptAnswers } from '../../support/answer-suite.js'
import { jobResult } from '../../support/workflows.js'

t.test('a response stays until it is fetched, and new jobs wait for room', async (t) => {
  const { server, ids } = await testKeptAnswers(t)
  t.equal((await jobResult(server, ids[0])).status, 404, 'a fetched response has made room')
})
