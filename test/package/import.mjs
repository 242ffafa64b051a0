import * as tidemark from 'tidemark';
import syncTwoDatabases from './two-databases.cjs';

syncTwoDatabases(tidemark);
