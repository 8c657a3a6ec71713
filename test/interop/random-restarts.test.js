import t from 'tap'
import { testRestarts } from '../support/restart-suite.js'
import { startPostgres } from './support/postgres.js'

const postgres = await startPostgres(t)

testRestarts(t, {
  steps: 8,
  replicas: 2,
  newEnv: async () => ({ TS_JOB_STORE: await postgres.newDatabase() }),
})
