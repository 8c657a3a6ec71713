// A few steps of the search in test/long/.
import t from 'tap'
import { testRestarts } from '../support/restart-suite.js'

testRestarts(t, { steps: 3, loadModels: [['all']] })
